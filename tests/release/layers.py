"""The folders whose headers each folder may include. All may include common/ and their program's base/."""

AGENT = {
    ".": "channel clock files kernel trace",
    "base": "",
    "channel": "",
    "clock": "channel",
    "kernel": "channel",
    "files": "channel",
    "unwind": "files",
    "trace": "channel files kernel unwind",
}

HOST = {
    "base": "",
    "perfdata": "",
    "model": "",
    "symbols": "model perfdata",
    "capture": "model symbols",
    "resolve": "model",
    "import": "model perfdata symbols",
    "memory": "model",
    "vm": "memory model",
    "source": "capture memory vm",
    "counters": "counters/rows vm",
    "events": "import model perfdata resolve symbols vm",
    "analysis": "counters events model",
    "findings": "analysis counters model",
    "profile": "analysis counters model perfdata symbols",
    "inject": "events import perfdata profile resolve symbols",
    "profile/make": "analysis counters events inject model perfdata profile symbols",
    "session": "analysis capture counters events model perfdata profile profile/make resolve source vm",
    "recorder": "capture counters findings model perfdata profile profile/make resolve session",
    "report": "analysis counters events findings profile recorder session",
    "doctor": "counters perfdata source vm",
    "cli": "analysis capture doctor events import model perfdata profile profile/make recorder report "
    "resolve session source symbols vm",
}
