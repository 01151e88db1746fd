#include "host/report/stacks.h"

#include "host/analysis/stack_reader.h"
#include "host/base/files.h"
#include "host/report/script.h"

static int check_vms(struct vp_selection *selection, const struct vp_accounting *accounting,
		     struct vp_error *err)
{
	vp_selection_offer_vm(selection, VP_HOST_LABEL, VP_HOST_LABEL, 0);
	VP_EACH(const struct vp_vm_account, vm, accounting->vms)
		vp_selection_offer_vm(selection, vm->label, vm->name, vm->pid);
	return vp_selection_check_vms(selection, err);
}

int vp_read_stack_tree(struct vp_selection *selection, struct vp_stack_tree **out,
		       struct vp_error *err)
{
	if (vp_is_stream(selection->profile))
		return vp_error_set(err, ESPIPE, "%s can be read only once; save the profile first",
				    selection->profile);
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_accounting_freep) struct vp_accounting *accounting = NULL;
	VP_TRY(vp_selection_open(selection, &reader, err));
	VP_TRY(vp_accounting_read(reader, &accounting, err));
	if (accounting->not_injected)
		return vp_error_set(err, EINVAL,
				    "%s has guest samples that perf would drop; run 'virt-perf "
				    "inject' on it first",
				    selection->profile);
	VP_TRY(check_vms(selection, accounting, err));

	const struct vp_header *header = vp_reader_header(reader);
	VP_AUTO(vp_stack_builder_freep)
	struct vp_stack_builder *builder = vp_stack_builder_new(header, accounting, selection);
	int r = vp_stack_reader_run(reader, selection, builder, err);
	if (r == VP_NEEDS_PERF) {
		vp_stack_builder_free(builder);
		builder = vp_stack_builder_new(header, accounting, selection);
		r = vp_script_read(reader, selection, builder, err);
	}
	VP_TRY(r);
	*out = vp_stack_builder_finish(builder);
	return 0;
}
