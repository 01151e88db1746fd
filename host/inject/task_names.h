/* Gives perf a guest's threads and their maps. */
#pragma once

#include "host/inject/announce.h"

void vp_task_announce(const struct vp_occasion *o, const struct vp_task *task);
/* For samples whose task is unknown: a thread without maps that bears the VM's name. */
void vp_stand_in_announce(const struct vp_occasion *o, uint32_t pid, uint32_t tid);
/* `*symbols` becomes those of the mapped file, or NULL. */
int vp_mapping_announce(const struct vp_occasion *o, const struct vp_process *process,
			const struct vp_mapping *mapping, const struct vp_symtab **symbols,
			struct vp_error *err);
