/* What is known of a host's guests over time.
 *
 * The model is fed piece by piece, by the capture's decoder or from copied files. Each guest has a
 * watermark, up to which nothing more will come. Behind the samples, pruning frees what has ended.
 * A file is the case in which everything is fed first and nothing is pruned.
 *
 * Queries change nothing. What they return lasts until the model is next fed or pruned. */
#pragma once

#include "host/model/guest.h"

struct vp_model;

/* The caller owns the result; vp_model_free() accepts NULL. */
struct vp_model *vp_model_new(void);
void vp_model_free(struct vp_model *model);
VP_DEFINE_FREEP(vp_model)

/* Adds a guest, which the model owns. Its name is made printable and distinct, and a NULL name
 * becomes "vm-PID". */
struct vp_guest *vp_model_add_guest(struct vp_model *model, uint32_t pid, const char *name);
/* Frees a guest, which nothing may point to any more. */
void vp_model_remove_guest(struct vp_model *model, struct vp_guest *guest);
/* Frees what no query from `before` on needs. */
void vp_model_prune(struct vp_model *model, uint64_t before);
/* Prunes a few seconds behind that time, once in a few seconds. Returns whether it did. */
bool vp_model_prune_behind(struct vp_model *model, uint64_t time);
/* Whoever changes a guest or a boot calls this, so that no cache keeps an old answer. */
void vp_model_touch(struct vp_model *model);

/* Returns the guests, in the order in which they were added. */
const GPtrArray *vp_model_guests(const struct vp_model *model);
/* Returns the guest whose VMM has that pid, or NULL. */
struct vp_guest *vp_model_find(const struct vp_model *model, uint32_t pid);
/* Returns the address of a number that grows whenever the model changes. */
const uint32_t *vp_model_generation(const struct vp_model *model);
/* These return what all guests share. */
struct vp_symbol_pool *vp_model_symbol_pool(const struct vp_model *model);
struct vp_scratch *vp_model_scratch(struct vp_model *model);
/* Fails if the scratch file has failed, so that some answers may have been missing. */
int vp_model_check(const struct vp_model *model, struct vp_error *err);
