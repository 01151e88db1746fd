/* The numbers of the agent protocol. docs/protocol.md gives each message's fields. */
#pragma once

#define VP_PROTOCOL_VERSION 1
#define VP_CHANNEL_NAME "org.virt-perf.agent.0"
#define VP_REQUEST_MAX 256	   /* payload bytes from host to agent */
#define VP_CHUNK_SIZE (512U << 10) /* of the messages that carry a piece of something larger */

enum vp_message {
	/* Host to agent. */
	VP_MSG_HELLO = 0x001,
	VP_MSG_START,
	VP_MSG_PING,
	VP_MSG_STOP,
	VP_MSG_FETCH,
	VP_MSG_BYE,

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
	VP_MSG_AGENT_END,
};

enum vp_start_flags {
	VP_START_FOLLOW = 1, /* report changes until STOP */
	VP_START_TASKS = 2,
};

enum vp_heartbeat_flags {
	VP_HEARTBEAT_SAME_KERNEL = 1, /* the last KERNEL message still holds */
	VP_HEARTBEAT_LAST = 2,
};

enum vp_file_kind {
	VP_FILE_ELF,
	VP_FILE_JIT,  /* anonymous code, named by a perf map */
	VP_FILE_GONE, /* could not be opened: only its name is known */
};
