/* A guest that a test builds straight in the model. */
#pragma once

#include "host/resolve/resolver.h"
#include "tests/unit/unit.h"

#define CODE 0x401000

struct made_up {
	struct vp_model *model;
	struct vp_guest *guest;
	struct vp_boot *boot;
};

static inline void made_up_clear(struct made_up *m)
{
	vp_model_free(m->model);
}

#define AUTO_MADE_UP VP_AUTO(made_up_clear) struct made_up

static inline struct made_up made_up_guest(uint32_t cpus, uint64_t clock_error)
{
	struct made_up m = { .model = vp_model_new() };
	m.guest = vp_model_add_guest(m.model, 100, "web");
	m.boot = vp_guest_add_boot(m.guest);
	vp_timeline_set_cpus(vp_boot_timeline(m.boot), cpus);
	vp_clock_add(vp_boot_clock(m.boot), 1, 1, clock_error);
	return m;
}

static inline void add_event(const struct made_up *m, struct vp_task_event event,
			     struct vp_dso *dso)
{
	vp_boot_add_event(m->boot, &event, dso);
	vp_boot_apply_events(m->boot, event.time);
	vp_model_touch(m->model);
}

static inline void add_switch(const struct made_up *m, uint32_t cpu, uint64_t time, uint32_t tid)
{
	vp_timeline_add_switch(vp_boot_timeline(m->boot), cpu, time, tid);
	vp_model_touch(m->model);
}

static inline struct vp_dso *add_file(const struct made_up *m, enum vp_file_kind kind,
				      const char *path)
{
	return vp_dsos_add(vp_boot_dsos(m->boot), kind, path, &(struct vp_buildid){ 0 },
			   (struct vp_dso_handle){ 0 });
}

static inline void map_dso(const struct made_up *m, uint64_t time, uint32_t pid, struct vp_dso *dso,
			   uint64_t start, uint64_t len)
{
	add_event(
		m,
		(struct vp_task_event){
			.kind = VP_TASK_MAP, .time = time, .pid = pid, .start = start, .len = len },
		dso);
}

static inline void map_file(const struct made_up *m, uint64_t time, uint32_t pid, const char *path,
			    uint64_t start, uint64_t len)
{
	map_dso(m, time, pid, add_file(m, VP_FILE_ELF, path), start, len);
}

static inline void exec(const struct made_up *m, uint64_t time, uint32_t pid, const char *name)
{
	add_event(
		m,
		(struct vp_task_event){
			.kind = VP_TASK_EXEC, .time = time, .pid = pid, .tid = pid, .name = name },
		NULL);
}

static inline void run_program(const struct made_up *m, uint64_t time, uint32_t pid,
			       const char *name)
{
	exec(m, time, pid, name);
	map_file(m, time, pid, name, CODE, 0x3000);
}

static inline void start_child(const struct made_up *m, uint64_t time, uint32_t parent,
			       uint32_t pid, uint32_t tid)
{
	add_event(m,
		  (struct vp_task_event){ .kind = VP_TASK_FORK,
					  .time = time,
					  .pid = pid,
					  .tid = tid,
					  .parent_tid = parent },
		  NULL);
}

static inline struct vp_location locate(const struct made_up *m, uint32_t vcpu, uint64_t time,
					uint64_t ip)
{
	VP_AUTO(vp_resolver_freep)
	struct vp_resolver *r = vp_resolver_new(m->model, &(struct vp_resolver_options){ 0 });
	struct vp_location l;
	vp_resolve(vp_resolver_add_vcpu(r, m->guest, vcpu), time, ip, &l);
	return l;
}
