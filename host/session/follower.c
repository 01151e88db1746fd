#include "host/session/follower.h"

#include "host/capture/compact.h"
#include "host/capture/decoder.h"
#include "host/resolve/resolver.h"
#include "host/session/fetcher.h"
#include "host/source/worker.h"

#include <fcntl.h>

#define PRUNE_INTERVAL (20 * VP_SECOND)
#define WORTH_COMPACTING (256U << 10)
/* A new connection costs the guest as much as the start of a recording, so it waits until the
 * history has doubled and grown by this much, if there is room for that. */
#define WORTH_RENEWING (8U << 20)
/* A guest may send faster than it can be decoded. Its capture then grows until it is discarded. */
#define READ_BUDGET (100 * VP_MS)
/* What kept the agent out may have passed. Each attempt shows in the guest's log, so the pauses
 * double. */
#define AGENT_RETRY_INTERVAL (3600 * VP_SECOND)
#define LONGEST_AGENT_PAUSE (24 * AGENT_RETRY_INTERVAL)
#define RETELL_INTERVAL (3600 * VP_SECOND)

struct vp_follower {
	struct vp_vm *vm;
	struct vp_follower_setup setup;
	char *path;
	struct vp_capture *capture;
	struct vp_worker *worker; /* NULL once it has ended, or if the VM is not asked */
	uint64_t started_at;
	uint64_t setup_ns;     /* of the worker that has ended */
	bool awaits_agent;     /* it has ended for that */
	uint64_t next_renewal; /* the earliest, after a leap of its clock */
	bool is_discarded;
	guint problems_told;
	uint64_t retell_at;

	uint64_t compacted_to, compacted_size;
	struct vp_compaction first_of_connection;
	bool holds_old_connection;

	struct vp_capture_reader *reader;
	struct vp_model *model;
	struct vp_decoder *decoder;
	struct vp_fetcher *fetcher;
	struct vp_resolver *resolver;
	GHashTable *vcpus; /* by index */
	uint64_t pruned_to;
};

/* Each capture has to hold its own symbols, so no digest of another's is offered. */
static void send_request(const struct vp_fetch_request *request, void *follower)
{
	const struct vp_follower *f = follower;
	struct vp_fetch_request whole = *request;
	whole.has_digest = false;
	if (f->worker)
		vp_worker_fetch(f->worker, &whole);
}

static struct vp_follower *new_follower(struct vp_vm *vm, const struct vp_follower_setup *setup,
					const char *path, struct vp_capture *capture)
{
	struct vp_follower *f = g_new(struct vp_follower, 1);
	struct vp_model *model = vp_model_new_with_pool(setup->pool);
	*f = (struct vp_follower){
		.vm = vp_vm_ref(vm),
		.setup = *setup,
		.path = g_strdup(path),
		.capture = capture,
		.started_at = vp_now(),
		.retell_at = vp_now() + RETELL_INTERVAL,
		.model = model,
		.decoder = vp_decoder_new(
			model, &(struct vp_decoder_options){ .timebase = VP_RAW_TIMEBASE }),
		.fetcher = vp_fetcher_new(model, setup->jit_interval, send_request, f),
		.resolver =
			vp_resolver_new(model, &(struct vp_resolver_options){ .no_cache = false }),
		.vcpus = g_hash_table_new(NULL, NULL),
	};
	f->setup.agent_pause = MAX(setup->agent_pause, AGENT_RETRY_INTERVAL);
	f->setup.options.is_endless = true;
	f->setup.options.touches_no_guest = vm->role != VP_VM_CHOSEN || vm->refusal;
	return f;
}

int vp_follower_start(struct vp_vm *vm, bool asks, const struct vp_follower_setup *setup,
		      struct vp_follower **out, struct vp_error *err)
{
	g_autofree char *path = setup->store->new_path(setup->store->context);
	int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return vp_error_errno(err, "cannot create %s", path);
	struct vp_follower *f = new_follower(vm, setup, path, vp_capture_new(fd, path));
	vp_capture_keep_time(f->capture);
	uint32_t number = vp_source_add_vm(f->capture, vm);
	int r = asks ? vp_capture_reader_open(f->path, &f->reader, err)
		     : vp_capture_close(f->capture, err);
	if (r < 0) {
		vp_follower_free(f);
		return r;
	}
	if (asks) {
		vp_capture_reader_set_budget(f->reader, READ_BUDGET);
		f->worker = vp_worker_start(vm, f->capture, number, &f->setup.options, NULL, NULL);
	}
	*out = f;
	return 0;
}

void vp_follower_free(struct vp_follower *f)
{
	if (!f)
		return;
	if (!f->is_discarded)
		f->setup.store->retire(f->setup.store->context, f->path);
	g_hash_table_unref(f->vcpus);
	vp_resolver_free(f->resolver);
	vp_fetcher_free(f->fetcher);
	vp_decoder_free(f->decoder);
	vp_model_free(f->model);
	vp_capture_reader_free(f->reader);
	vp_capture_free(f->capture);
	vp_vm_free(f->vm);
	g_free(f->path);
	g_free(f);
}

/* Whoever shares the capture learns from its end that the VM's lock is free. */
static int end(struct vp_follower *f, struct vp_error *err)
{
	f->setup_ns = vp_worker_setup_ns(f->worker);
	vp_worker_free(g_steal_pointer(&f->worker));
	int r = vp_capture_close(f->capture, err);
	if (r == 0 && !f->is_discarded)
		r = vp_decoder_read(f->decoder, f->reader, err);
	vp_decoder_end(f->decoder);
	g_clear_pointer(&f->reader, vp_capture_reader_free);
	return r;
}

/* The list is bounded, so a guest cannot fill the log. What lasts is told again each hour. */
static void tell_task_problems(struct vp_follower *f)
{
	const GPtrArray *guests = vp_model_guests(f->model);
	if (!guests->len)
		return;
	const GPtrArray *problems = vp_guest_task_problems(guests->pdata[0]);
	while (f->problems_told < problems->len)
		vp_warn_vm(f->vm->name, "%s", (char *)problems->pdata[f->problems_told++]);
	if (vp_now() >= f->retell_at) {
		vp_guest_clear_task_problems(guests->pdata[0]);
		f->problems_told = 0;
		f->retell_at = vp_now() + RETELL_INTERVAL;
	}
}

/* One leap must not cost the processes' names for weeks, nor a broken clock keep the guest busy. */
static void recover_from_leap(struct vp_follower *f)
{
	const struct vp_guest *guest = vp_follower_guest(f);
	const struct vp_boot *boot = guest ? vp_guest_last_boot(guest) : NULL;
	if (!boot || !vp_boot_info(boot)->clock_has_stepped || vp_now() < f->next_renewal)
		return;
	vp_detail_vm(f->vm->name, "connecting anew, since its clock has leapt");
	vp_worker_renew(f->worker);
	f->next_renewal = vp_now() + AGENT_RETRY_INTERVAL;
}

int vp_follower_poll(struct vp_follower *f, uint64_t needed_from, struct vp_error *err)
{
	if (f->worker && vp_worker_stage(f->worker) == VP_STAGE_DONE &&
	    (f->is_discarded || !vp_capture_reader_is_behind(f->reader)))
		return end(f, err);
	if (!f->worker || f->is_discarded)
		return 0;
	VP_TRY(vp_capture_check_writes(f->capture, err));
	f->awaits_agent |=
		vp_worker_lacks_agent(f->worker) && vp_now() > f->started_at + f->setup.agent_pause;
	if (f->awaits_agent)
		vp_follower_stop(f);
	/* A kallsyms is held until all of it has come, which many guests at once would make costly.
	 */
	if (vp_worker_stage(f->worker) == VP_STAGE_OPENING && !vp_worker_late_at(f->worker))
		return 0;
	VP_TRY(vp_decoder_read(f->decoder, f->reader, err));
	vp_decoder_catch_up(f->decoder, 0);
	tell_task_problems(f);
	recover_from_leap(f);
	vp_fetcher_send(f->fetcher, vp_now(), false);
	if (needed_from >= f->pruned_to + PRUNE_INTERVAL) {
		vp_model_prune(f->model, needed_from);
		f->pruned_to = needed_from;
	}
	return 0;
}

int vp_follower_compact(struct vp_follower *f, bool at_once, uint64_t room, struct vp_error *err)
{
	uint64_t horizon = f->setup.store->needed_from;
	at_once |= f->holds_old_connection;
	uint64_t grown = at_once ? 0 : f->compacted_size + f->compacted_size / 2;
	if (!f->worker || f->is_discarded || vp_worker_stage(f->worker) != VP_STAGE_FOLLOWING ||
	    horizon <= f->compacted_to || vp_follower_bytes(f) < MAX(grown, WORTH_COMPACTING))
		return 0;
	/* The reader can follow one move at a time. */
	VP_TRY(vp_decoder_read(f->decoder, f->reader, err));
	if (vp_capture_reader_is_behind(f->reader))
		return 0;
	struct vp_compaction done;
	VP_TRY(vp_capture_compact(f->capture, f->path, horizon, &done, err));
	f->compacted_to = horizon;
	f->compacted_size = vp_follower_bytes(f);

	struct vp_compaction *first = &f->first_of_connection;
	uint64_t allowed =
		MAX(first->lasting_bytes / 2, MIN(first->lasting_bytes + WORTH_RENEWING, room));
	if (done.connected_at != first->connected_at) {
		*first = done;
		f->holds_old_connection = false;
	} else if (done.connected_at && !f->holds_old_connection &&
		   done.lasting_bytes > first->lasting_bytes + allowed) {
		vp_detail_vm(f->vm->name, "connecting anew, to be rid of its history");
		vp_worker_renew(f->worker);
		f->holds_old_connection = true;
	}
	return 0;
}

void vp_follower_stop(struct vp_follower *f)
{
	if (f->worker)
		vp_worker_ask(f->worker, VP_STAGE_DRAINED);
}

void vp_follower_discard(struct vp_follower *f)
{
	struct vp_error ignored;
	vp_follower_stop(f);
	vp_capture_close(f->capture, &ignored);
	g_clear_pointer(&f->reader, vp_capture_reader_free);
	vp_decoder_end(f->decoder);
	unlink(f->path);
	f->is_discarded = true;
}

bool vp_follower_has_ended(const struct vp_follower *f)
{
	return !f->worker;
}

bool vp_follower_is_stuck(const struct vp_follower *f)
{
	return f->worker && vp_sub_sat(vp_now(), vp_worker_alive_at(f->worker)) >
				    VP_TIMEOUTS_IF_STUCK * f->setup.options.timeout;
}

uint64_t vp_follower_setup_ns(const struct vp_follower *f)
{
	return f->worker ? vp_worker_setup_ns(f->worker) : f->setup_ns;
}

uint64_t vp_follower_next_agent_pause(const struct vp_follower *f)
{
	return f && f->awaits_agent ? MIN(2 * f->setup.agent_pause, LONGEST_AGENT_PAUSE) : 0;
}

uint64_t vp_follower_bytes(const struct vp_follower *f)
{
	return f->is_discarded ? 0 : vp_capture_size(f->capture);
}

const struct vp_guest *vp_follower_guest(const struct vp_follower *f)
{
	const GPtrArray *guests = vp_model_guests(f->model);
	return guests->len ? guests->pdata[0] : NULL;
}

void vp_follower_resolve(struct vp_follower *f, uint32_t index, uint64_t time, uint64_t ip,
			 struct vp_location *out)
{
	const struct vp_guest *guest = vp_follower_guest(f);
	struct vp_vcpu *vcpu = g_hash_table_lookup(f->vcpus, GUINT_TO_POINTER(index));
	if (!vcpu) {
		vcpu = vp_resolver_add_vcpu(f->resolver, guest, index);
		g_hash_table_insert(f->vcpus, GUINT_TO_POINTER(index), vcpu);
	}
	vp_resolve(vcpu, time, ip, out);
	if (vp_location_dso(out))
		vp_fetcher_want(f->fetcher, guest, vp_location_dso(out), time, 1);
}
