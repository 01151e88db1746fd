/* A capture file: a header, then the agents' frames as they arrived, among the host's own
 * observations. See docs/protocol.md. */
#pragma once

#include "common/frame.h"
#include "host/base/timebase.h"
#include "host/model/nesting.h"

#define VP_CAPTURE_VERSION 1
#define VP_CAPTURE_HEADER_SIZE 24

/* Only the host may write these types. */
enum vp_capture_record {
	VP_CAPTURE_VM = 0x8001,
	VP_CAPTURE_CLOCK,
	VP_CAPTURE_HOST_CLOCKS,
	VP_CAPTURE_ACCESS,
	VP_CAPTURE_PROBLEM,
	VP_CAPTURE_DROPPED,
	VP_CAPTURE_END,
	VP_CAPTURE_VCPU_IDS,
	VP_CAPTURE_MOVED,
	VP_CAPTURE_ASKED,
	VP_CAPTURE_NESTED,
};

enum vp_clock_source {
	VP_CLOCK_ROUND_TRIPS,
	VP_CLOCK_PTP,
	VP_CLOCK_UPTIME,
	VP_CLOCK_TSC,
	VP_CLOCK_HOST, /* the host took the times itself, and counts them from the boot's start */
};

/* Several threads may write to a capture. A failed write shows in vp_capture_close(). */
struct vp_capture;

/* Starts a capture, and takes over `fd`. The caller owns the result. */
struct vp_capture *vp_capture_new(int fd, const char *name);
/* From now on, whatever is stored has the host's clocks of at most a second earlier before it. */
void vp_capture_keep_time(struct vp_capture *capture);
/* Fails if any write so far has. */
int vp_capture_check_writes(struct vp_capture *capture, struct vp_error *err);
/* Returns how many bytes the file has. */
uint64_t vp_capture_size(struct vp_capture *capture);
/* Returns a descriptor of the file, which the caller reads by offset and closes, or -1. `*frames`
 * is where the frames so far lie in it. They stay there also if the capture is moved. */
int vp_capture_dup(struct vp_capture *capture, struct vp_span *frames);
/* Appends what the capture has from `offset` on to `fd`, the file at `path`, and puts that file in
 * its own place. The capture's name must be its path. On success it has taken over `fd`. */
int vp_capture_move(struct vp_capture *capture, uint64_t offset, int fd, const char *path,
		    struct vp_error *err);
/* Ends the capture, and fails if any write has. Later writes are ignored, so that a thread which is
 * stuck can be left behind. */
int vp_capture_close(struct vp_capture *capture, struct vp_error *err);
/* Frees a capture, which no thread may write to any more. */
void vp_capture_free(struct vp_capture *capture);

/* Adds a VM, and returns its number in the file. */
uint32_t vp_capture_add_vm(struct vp_capture *capture, uint32_t pid, const char *name,
			   const GArray *vcpu_tids);
/* Does the same for a VM that has a UUID in libvirt. */
uint32_t vp_capture_add_domain(struct vp_capture *capture, uint32_t pid, const char *name,
			       const GArray *vcpu_tids, const char *uuid);
/* What a thread stores between these two may be written in one go. */
void vp_capture_begin_batch(struct vp_capture *capture);
void vp_capture_end_batch(struct vp_capture *capture);
/* Stores a frame as an agent sent it. */
void vp_capture_put_frame(struct vp_capture *capture, uint32_t vm, const struct vp_frame *frame);
/* Stores a frame that is packed already, with the VM's number in it. */
void vp_capture_put_packed(struct vp_capture *capture, uint32_t vm, uint16_t type,
			   struct vp_cursor packed);
/* Stores a message about a VM, or with 0 about the host. */
void vp_capture_put(struct vp_capture *capture, uint32_t vm, uint16_t type, const void *payload,
		    size_t len);
/* Stores a message whose payload is one string. */
void vp_capture_put_text(struct vp_capture *capture, uint32_t vm, uint16_t type, const char *text);
/* Stores one moment on a guest's clock and on the host's raw clock. */
void vp_capture_put_clock(struct vp_capture *capture, uint32_t vm, uint64_t guest_time,
			  uint64_t host_time, uint64_t error, enum vp_clock_source source);
/* Stores when, on the host's raw clock, the file of the FETCHED that comes next was asked for. */
void vp_capture_put_asked(struct vp_capture *capture, uint32_t vm, uint64_t time);
/* Stores what KVM's counters showed for a time on the host's raw clock. */
void vp_capture_put_nested_runs(struct vp_capture *capture, uint32_t vm,
				const struct vp_nested_runs *runs);
/* Has `call` called before each heartbeat of that VM is stored, in the thread that stores it, so
 * that the host can add what it knows up to then. NULL ends that. */
void vp_capture_before_heartbeats(struct vp_capture *capture, uint32_t vm, void (*call)(void *),
				  void *context);
/* Stores the present time on each of VP_HOST_CLOCKS. */
void vp_capture_put_host_clocks(struct vp_capture *capture);
/* Returns how many WELCOME messages of that VM have been stored. */
uint32_t vp_capture_connections(struct vp_capture *capture, uint32_t vm);

typedef void (*vp_capture_diverter)(uint16_t type, struct vp_cursor packed, void *context);

/* Hands each later frame of that VM to `divert` instead of storing it, in the thread that stores
 * it. NULL ends that. */
void vp_capture_divert(struct vp_capture *capture, uint32_t vm, vp_capture_diverter divert,
		       void *context);
/* Stores packed frames, and calls no hook. A diverter stores what it keeps with this. */
void vp_capture_append(struct vp_capture *capture, struct vp_cursor bytes);

struct vp_capture_input {
	int fd; /* read by offset */
	const char *name;
};

/* Checks the header. `*began` is the real time at which the capture began. */
int vp_capture_check(const struct vp_capture_input *input, uint64_t *began, struct vp_error *err);
typedef void (*vp_capture_visitor)(struct vp_deframer *d, const struct vp_frame *frame,
				   void *context);

struct vp_capture_reader;

/* Starts to read after the header. The descriptor is borrowed. The caller owns the result. */
struct vp_capture_reader *vp_capture_reader_new(const struct vp_capture_input *input);
/* Does the same for the file at a path, and follows it through vp_capture_move(). The path is
 * borrowed. */
int vp_capture_reader_open(const char *path, struct vp_capture_reader **out, struct vp_error *err);
/* Frees the reader. It accepts NULL. */
void vp_capture_reader_free(struct vp_capture_reader *r);
VP_DEFINE_FREEP(vp_capture_reader)
/* Visits the frames up to the present end of the file, or its first damage. It can be called again
 * when the file has grown. */
int vp_capture_reader_read(struct vp_capture_reader *r, vp_capture_visitor visit, void *context,
			   struct vp_error *err);
/* Lets each later read end after that long, for the next one to go on. */
void vp_capture_reader_set_budget(struct vp_capture_reader *r, uint64_t ns);
/* Returns whether the last read has ended for that reason. */
bool vp_capture_reader_is_behind(const struct vp_capture_reader *r);
/* From within a visitor, makes this and later reads end soon. */
void vp_capture_reader_stop(struct vp_capture_reader *r);
/* Returns the offset after the last good frame, or VP_FOREVER if the file is whole. */
uint64_t vp_capture_reader_good_up_to(const struct vp_capture_reader *r);

struct vp_vm_record {
	uint32_t pid, vcpus;
	const char *name;
	const uint8_t *tids; /* `vcpus` little-endian 32-bit numbers */
	const char *uuid;    /* may be empty */
};

struct vp_clock_record {
	uint64_t guest_time, host_time, error;
	uint64_t source; /* a vp_clock_source, or one of a later release */
};

/* These read a VM, a CLOCK and a NESTED record. Fields that are cut off read as 0. */
struct vp_vm_record vp_vm_record_decode(struct vp_cursor payload);
struct vp_clock_record vp_clock_record_decode(struct vp_cursor payload);
struct vp_nested_runs vp_nested_runs_decode(struct vp_cursor payload);

struct vp_host_times {
	uint64_t raw, real, chosen;
};

/* Reads a HOST_CLOCKS record. A `chosen` clock that it lacks reads as the raw one. */
struct vp_host_times vp_host_times_decode(struct vp_cursor payload, clockid_t chosen);
