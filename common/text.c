#include "common/text.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool moves_text(uint32_t point)
{
	return (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

/* Returns the length of the printable multi-byte character at `at`, or 0. */
static size_t character_len(const uint8_t *at, size_t left)
{
	static const uint32_t lowest[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	size_t len = at[0] >= 0xf8   ? 0
		     : at[0] >= 0xf0 ? 4
		     : at[0] >= 0xe0 ? 3
		     : at[0] >= 0xc0 ? 2
				     : 0;
	if (!len || len > left)
		return 0;
	uint32_t point = at[0] & (0x7fU >> len);
	for (size_t i = 1; i < len; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (at[i] & 0x3f);
	}
	bool surrogate = point >= 0xd800 && point <= 0xdfff;
	return point < lowest[len] || point > 0x10ffff || surrogate || moves_text(point) ? 0 : len;
}

size_t vp_text_split(char *line, char **words, size_t capacity)
{
	size_t count = 0;
	/* A kallsyms has half a million short words, for which strtok() is slow. */
	while (count < capacity) {
		while (*line == ' ' || *line == '\t')
			line++;
		if (!*line)
			break;
		words[count++] = line;
		while ((unsigned char)*line > ' ' || (*line && *line != ' ' && *line != '\t'))
			line++;
		if (*line)
			*line++ = '\0';
	}
	return count;
}

size_t vp_text_shorten(char *out, size_t limit, const char *name, size_t len, uint64_t address)
{
	if (len <= limit) {
		memcpy(out, name, len);
		return len;
	}
	char ending[32];
	size_t ending_len = (size_t)snprintf(ending, sizeof(ending), "...%" PRIx64, address);
	memcpy(out, name, limit - ending_len);
	memcpy(out + limit - ending_len, ending, ending_len);
	return limit;
}

/* Returns true if eight bytes are all printable ASCII, as those of nearly every name are. */
static bool is_plain_word(const uint8_t *at)
{
	const uint64_t ones = 0x0101010101010101;
	uint64_t word;
	memcpy(&word, at, sizeof(word));
	return !((word | (word + ones) | (word - ' ' * ones)) & 0x80 * ones);
}

void vp_text_defuse(char *text, size_t len)
{
	uint8_t *bytes = (uint8_t *)text;
	for (size_t at = 0; at < len;) {
		if (len - at >= 8 && is_plain_word(bytes + at)) {
			at += 8;
			continue;
		}
		size_t step = bytes[at] >= ' ' && bytes[at] < 0x7f
				      ? 1
				      : character_len(bytes + at, len - at);
		if (!step)
			bytes[at++] = '?';
		at += step;
	}
}
