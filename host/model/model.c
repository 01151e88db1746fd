#include "host/model/model.h"

#define MAX_GIVEN_NAME 255
/* How far behind the samples a live model is pruned, and how often. */
#define PRUNING_LAG (5 * VP_SECOND)

struct vp_model {
	GPtrArray *guests;
	struct vp_symbol_pool *pool;
	struct vp_scratch scratch;
	uint32_t generation;
	uint64_t pruned;
};

struct vp_model *vp_model_new(void)
{
	struct vp_model *model = g_new0(struct vp_model, 1);
	model->guests = g_ptr_array_new_with_free_func((GDestroyNotify)vp_guest_free);
	model->pool = vp_symbol_pool_new();
	model->scratch.fd = -1;
	model->generation = 1;
	return model;
}

void vp_model_free(struct vp_model *model)
{
	if (!model)
		return;
	/* Closed first, so that the spools need not give their blocks back one by one. */
	vp_scratch_clear(&model->scratch);
	g_ptr_array_unref(model->guests);
	vp_symbol_pool_free(model->pool);
	g_free(model);
}

static char *distinct_name(const struct vp_model *model, uint32_t pid, const char *wanted)
{
	if (!wanted || !*wanted)
		return g_strdup_printf(VP_UNNAMED_VM "-%u", pid);
	g_autofree char *name = vp_vm_name_in_comm(wanted);
	VP_EACH(const struct vp_guest, other, model->guests)
		if (!strcmp(vp_guest_info(other)->name, name))
			return g_strdup_printf("%s-%u", name, pid ? pid : model->guests->len);
	return g_steal_pointer(&name);
}

struct vp_guest *vp_model_add_guest(struct vp_model *model, uint32_t pid, const char *name)
{
	struct vp_guest *guest =
		vp_guest_new(pid, distinct_name(model, pid, name), &model->scratch);
	vp_guest_info(guest)->given_name =
		name && *name ? vp_printable(name, MAX_GIVEN_NAME) : NULL;
	g_ptr_array_add(model->guests, guest);
	return guest;
}

void vp_model_remove_guest(struct vp_model *model, struct vp_guest *guest)
{
	g_ptr_array_remove(model->guests, guest);
	vp_model_touch(model);
}

void vp_model_prune(struct vp_model *model, uint64_t before)
{
	VP_EACH(struct vp_guest, guest, model->guests)
		vp_guest_prune(guest, before);
	vp_symbol_pool_prune(model->pool);
	vp_model_touch(model);
}

bool vp_model_prune_behind(struct vp_model *model, uint64_t time)
{
	uint64_t before = vp_sub_sat(time, PRUNING_LAG);
	if (before < vp_add_sat(model->pruned, PRUNING_LAG))
		return false;
	vp_model_prune(model, before);
	model->pruned = before;
	return true;
}

void vp_model_touch(struct vp_model *model)
{
	model->generation++;
}

const GPtrArray *vp_model_guests(const struct vp_model *model)
{
	return model->guests;
}

struct vp_guest *vp_model_find(const struct vp_model *model, uint32_t pid)
{
	VP_EACH(struct vp_guest, guest, model->guests)
		if (pid && vp_guest_info(guest)->pid == pid)
			return guest;
	return NULL;
}

const uint32_t *vp_model_generation(const struct vp_model *model)
{
	return &model->generation;
}

struct vp_symbol_pool *vp_model_symbol_pool(const struct vp_model *model)
{
	return model->pool;
}

struct vp_scratch *vp_model_scratch(struct vp_model *model)
{
	return &model->scratch;
}

int vp_model_check(const struct vp_model *model, struct vp_error *err)
{
	if (model->scratch.status < 0)
		*err = model->scratch.error;
	return model->scratch.status;
}
