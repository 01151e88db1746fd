/* The sample ids that lead perf to a guest's machine: one for each event, machine and vCPU. */
#pragma once

#include "host/inject/machines.h"

void vp_ids_start(struct vp_injector *inj);
void vp_ids_clear(struct vp_injector *inj);
/* Gives the event a further id, and returns it. */
uint64_t vp_ids_append(struct vp_header *h, struct vp_event *event);
/* A stream cannot add ids after an event's ATTR record, so that must hold spare ones. */
void vp_ids_reserve(struct vp_injector *inj, struct vp_event *event);
/* On first use this writes the ID_INDEX record that binds the id. */
int vp_ids_get(struct vp_injector *inj, struct vp_event *event, const struct vp_machine *machine,
	       const struct vp_vcpu *vcpu, uint64_t *id, struct vp_error *err);
