/* Puts the agent into a guest and starts it, with one command to qemu-ga.
 *
 * qemu-ga is slow to take bytes: it parses them as JSON, at ordinary priority, in pieces that each
 * cost a round trip. So it only runs a short shell script, which raises its own priority and reads
 * the program from the agent's channel. The host repeats "virt-perf-offer TOKEN" there until the
 * script answers "virt-perf-ready TOKEN", and then sends "virt-perf-agent TOKEN", the program
 * and "virt-perf-end TOKEN".
 *
 * The script deletes what it has made however it ends, also if the host is killed, and the agent
 * deletes itself as it starts. */
#pragma once

#include "host/source/qga.h"
#include "host/source/setup_time.h"

/* A deployment needs these commands. The list ends with NULL. */
extern const char *const vp_qga_deploying[];

enum vp_deployment_state {
	VP_DEPLOYMENT_RUNNING,
	VP_DEPLOYMENT_DONE,	  /* the script has started the agent */
	VP_DEPLOYMENT_INSTALLED,  /* the guest has the package, which will start an agent */
	VP_DEPLOYMENT_PORT_TAKEN, /* the port cannot be opened, as when an agent has it */
	VP_DEPLOYMENT_FAILED,
};

struct vp_deployment;

/* Finds the agent's program on the host. On success the caller owns `*path`. */
int vp_agent_find(char **path, struct vp_error *err);

/* Sends the command, and returns without waiting. The script waits for the channel, so that can be
 * plugged meanwhile. With `prefer_installed` it does nothing in a guest that has the package. On
 * success the caller frees `*out`, and leaves `qga` to it until then. */
int vp_deployment_start(struct vp_qga *qga, bool prefer_installed, struct vp_deployment **out,
			struct vp_failure *failure);
/* Starts the count of `t`, which is borrowed, once the script runs. */
void vp_deployment_count_time(struct vp_deployment *d, struct vp_setup_time *t);
/* Waits for the script, and sends it the program. Returns 1 if it has, and 0 if the script has
 * ended without asking for it. */
int vp_deployment_send(struct vp_deployment *d, struct vp_transport *transport,
		       struct vp_failure *failure);
/* Goes on asking qemu-ga about the script, without blocking, and returns what is known. */
enum vp_deployment_state vp_deployment_poll(struct vp_deployment *d);
/* Does the same for a caller that is slow to come back. It waits a moment for an answer, so that
 * qemu-ga's socket is not held meanwhile. */
enum vp_deployment_state vp_deployment_poll_seldom(struct vp_deployment *d);
/* Waits for an answer that keeps qemu-ga's socket taken, before a time without polls. `d` may be
 * NULL. */
void vp_deployment_free_socket(struct vp_deployment *d);
/* Returns why the script has not started the agent. The text belongs to the deployment. */
const char *vp_deployment_complaint(const struct vp_deployment *d);
/* Frees the deployment, which may be NULL. This first ends a script that has not been sent the
 * program, and collects its status, which qemu-ga would otherwise keep for ever. */
void vp_deployment_free(struct vp_deployment *d);
