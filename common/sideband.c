#include "common/sideband.h"

#include "common/cleanup.h"

#include <linux/perf_event.h>
#include <sys/mman.h>

static bool parse_map(uint32_t type, uint16_t misc, struct vp_cursor *c,
		      struct vp_task_event *event, struct vp_file_identity *identity)
{
	bool executable = !(misc & PERF_RECORD_MISC_MMAP_DATA);
	event->kind = VP_TASK_MAP;
	event->pid = vp_cursor_le32(c);
	event->tid = vp_cursor_le32(c);
	event->start = vp_cursor_le64(c);
	event->len = vp_cursor_le64(c);
	event->offset = vp_cursor_le64(c);
	if (type == PERF_RECORD_MMAP2) {
		if (misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
			uint8_t len = (uint8_t)vp_cursor_le32(c);
			identity->id = vp_buildid_of(vp_cursor_bytes(c, VP_BUILDID_MAX), len);
		} else {
			identity->major = vp_cursor_le32(c);
			identity->minor = vp_cursor_le32(c);
			identity->inode = vp_cursor_le64(c);
			identity->generation = vp_cursor_le64(c);
		}
		uint32_t protection = vp_cursor_le32(c);
		identity->is_writable =
			(vp_cursor_le32(c) & MAP_SHARED) || (protection & PROT_WRITE);
		/* perf leaves the protection out of the kernel maps that it makes up. */
		executable = executable && (!protection || protection & PROT_EXEC);
	}
	event->name = vp_cursor_string(c);
	identity->is_code = executable;
	return executable;
}

bool vp_sideband_parse(uint32_t type, uint16_t misc, struct vp_cursor body,
		       struct vp_task_event *event, struct vp_file_identity *identity)
{
	*event = (struct vp_task_event){ .name = "" };
	*identity = (struct vp_file_identity){ 0 };
	switch (type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return parse_map(type, misc, &body, event, identity) && !body.overrun;
	case PERF_RECORD_COMM:
		event->kind = misc & PERF_RECORD_MISC_COMM_EXEC ? VP_TASK_EXEC : VP_TASK_COMM;
		event->pid = vp_cursor_le32(&body);
		event->tid = vp_cursor_le32(&body);
		event->name = vp_cursor_string(&body);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		event->kind = type == PERF_RECORD_FORK ? VP_TASK_FORK : VP_TASK_EXIT;
		event->pid = vp_cursor_le32(&body);
		event->parent_pid = vp_cursor_le32(&body);
		event->tid = vp_cursor_le32(&body);
		event->parent_tid = vp_cursor_le32(&body);
		break;
	case PERF_RECORD_KSYMBOL:
		event->start = vp_cursor_le64(&body);
		event->len = vp_cursor_le32(&body);
		vp_cursor_le16(&body);
		event->kind = vp_cursor_le16(&body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER
				      ? VP_TASK_KSYMBOL_REMOVE
				      : VP_TASK_KSYMBOL_ADD;
		event->name = vp_cursor_string(&body);
		break;
	default:
		return false;
	}
	return !body.overrun;
}

bool vp_map_is_anonymous(const char *name)
{
	static const char *const prefixes[] = { "//anon",    "[anon",	       "[heap]", "[stack",
						"/dev/zero", "/anon_hugepage", "/SYSV" };
	for (size_t i = 0; i < VP_COUNT(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return !name[0];
}

size_t vp_path_len_undeleted(const char *path)
{
	static const char mark[] = " (deleted)";
	size_t len = strlen(path), mark_len = sizeof(mark) - 1;
	return len > mark_len && !strcmp(path + len - mark_len, mark) ? len - mark_len : len;
}
