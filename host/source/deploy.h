/* Pushes the agent into a guest and starts it. The agent deletes itself as it starts. */
#pragma once

#include "host/source/qga.h"

/* On success the caller owns `*path`. */
int vp_agent_find(char **path, struct vp_error *err);
int vp_agent_deploy(struct vp_qga *qga, struct vp_error *err);
