/* Answers one host, from its HELLO until it leaves. */
#pragma once

#include "guest-agent/channel/port.h"

/* Serves until the host has left. Returns true if it said that it is done. */
bool vp_serve(struct vp_port *port);
