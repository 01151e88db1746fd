#include "host/perfdata/time_conv.h"

__extension__ typedef unsigned __int128 wide;

struct vp_time_conv vp_time_conv_parse(const struct vp_record *record)
{
	struct vp_cursor c = vp_record_body(record);
	struct vp_time_conv conv;
	conv.shift = vp_cursor_le64(&c);
	conv.multiplier = vp_cursor_le64(&c);
	conv.zero = vp_cursor_le64(&c);
	bool usable = !c.overrun && conv.shift < 64;
	/* Newer records go on to say whether the three are valid. */
	if (vp_cursor_bytes(&c, 16) && c.left)
		usable = usable && vp_cursor_u8(&c);
	return usable ? conv : (struct vp_time_conv){ 0 };
}

uint64_t vp_time_to_ticks(const struct vp_time_conv *conv, uint64_t time)
{
	return conv->multiplier
		       ? (uint64_t)(((wide)(time - conv->zero) << conv->shift) / conv->multiplier)
		       : time;
}

uint64_t vp_time_from_ticks(const struct vp_time_conv *conv, uint64_t ticks)
{
	return conv->multiplier
		       ? conv->zero + (uint64_t)((wide)ticks * conv->multiplier >> conv->shift)
		       : ticks;
}
