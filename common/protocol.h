/* The numbers of the agent protocol. docs/protocol.md gives each message's fields. */
#pragma once

#define VP_PROTOCOL_VERSION 1
#define VP_CHANNEL_NAME "org.virt-perf.agent.0"
/* The agent may load these for its clock, and unloads them in this order at STOP. */
#define VP_PTP_MODULES "ptp_kvm", "ptp", "pps_core"
#define VP_VSOCK_PORT 910
#define VP_VSOCK_LAST_PRIVILEGED 1023 /* only root can bind a port up to this one */
#define VP_REQUEST_MAX 256	      /* payload bytes from host to agent */
#define VP_CHUNK_SIZE (512U << 10)    /* of the messages that carry a piece of something larger */

enum vp_message {
	/* Host to agent. */
	VP_MSG_HELLO = 0x001,
	VP_MSG_START,
	VP_MSG_PING,
	VP_MSG_STOP,
	VP_MSG_FETCH,
	VP_MSG_BYE,
	VP_MSG_FETCH_TEXT,

	/* Agent to host. */
	VP_MSG_WELCOME = 0x101,
	VP_MSG_KALLSYMS,
	VP_MSG_KERNEL,
	VP_MSG_STARTED,
	VP_MSG_PONG,
	VP_MSG_PTP,
	VP_MSG_HEARTBEAT,
	VP_MSG_TASKS,
	VP_MSG_SWITCHES,
	VP_MSG_STACKS,
	VP_MSG_FILE,
	VP_MSG_SYMBOLS,
	VP_MSG_BINARY,
	VP_MSG_FETCHED,
	VP_MSG_STOPPED,
	VP_MSG_NOTICE,
	VP_MSG_CPUS,
	VP_MSG_RELEASED,
	VP_MSG_STACK_PERIOD,
	VP_MSG_PROGRESS,
	VP_MSG_TEXT,
	VP_MSG_OS_RELEASE,
	VP_MSG_TSC = 0x118,
	VP_MSG_CODE_LOADS = 0x11a,
	VP_MSG_VMMS = 0x120,
	VP_MSG_AGENT_END,
};

/* What an agent says of itself in WELCOME. */
enum vp_agent_features {
	VP_AGENT_SERVES_EARLY = 1, /* it answers FETCH while it follows */
	VP_AGENT_SERVES_TEXT = 2,  /* it answers FETCH_TEXT */
};

enum vp_start_flags {
	VP_START_FOLLOW = 1, /* report changes until STOP */
	VP_START_TASKS = 2,
	VP_START_FETCH_EARLY = 4, /* the host fetches a file soon after its use */
	VP_START_SLOW = 8,	  /* it follows for long, and wants fewer and larger reports */
};

enum vp_heartbeat_flags {
	VP_HEARTBEAT_SAME_KERNEL = 1, /* the last KERNEL message still holds */
	VP_HEARTBEAT_LAST = 2,
	VP_HEARTBEAT_SAME_BOOT = 4, /* the next WELCOME is of this boot, whatever its id */
};

enum vp_fetched_flags {
	VP_FETCHED_SAME = 1, /* the table has the digest in the request, and was not sent */
	VP_FETCHED_CUT = 2,  /* the table was cut at a limit */
};

/* What an agent is busy with while it has nothing else to send. */
enum vp_start_phase {
	VP_PHASE_KERNEL = 1, /* counts kernel symbols */
	VP_PHASE_PROCESSES,  /* counts processes */
	VP_PHASE_FILE,	     /* gives the number of the file that is being parsed */
};

/* Whether kernel text can be had from a guest, or why not. */
enum vp_kernel_text_status {
	VP_KERNEL_TEXT_OK,
	VP_KERNEL_TEXT_NO_KCORE,
	VP_KERNEL_TEXT_DENIED,
	/* The host writes these into the capture itself. */
	VP_KERNEL_TEXT_OLD_AGENT,
	VP_KERNEL_TEXT_NO_AGENT,
};

enum vp_file_kind {
	VP_FILE_ELF,
	VP_FILE_JIT,  /* anonymous code, named by a perf map */
	VP_FILE_GONE, /* could not be opened: only its name is known */
};
