#include "host/vm/command_line.h"

#include "host/base/json.h"
#include "host/vm/process.h"

char **vp_command_line_read(uint32_t pid)
{
	return vp_process_strings(pid, "cmdline");
}

/* QEMU takes each option with one dash or two. */
static bool is_option(const char *word, const char *option)
{
	return word[0] == '-' && !strcmp(word + 1 + (word[1] == '-'), option);
}

const char *vp_command_line_option(char *const *words, const char *option)
{
	const char *value = NULL;
	for (; words[0] && words[1]; words++)
		if (is_option(words[0], option))
			value = words[1];
	return value;
}

/* Returns a copy of one property of an option of QEMU, or NULL. The option is JSON, or it reads
 * FIRST,KEY=VALUE,... where FIRST is the value of `implied` and ",," stands for a comma. */
static char *property(const char *option, const char *implied, const char *key)
{
	if (option[0] == '{') {
		g_autoptr(json_object) object = json_tokener_parse(option);
		return g_strdup(json_object_get_string(json_object_object_get(object, key)));
	}
	char *value = NULL;
	for (const char *at = option; *at; at += *at == ',') {
		bool is_first = at == option;
		g_autoptr(GString) item = g_string_new(NULL);
		for (; *at && (at[0] != ',' || at[1] == ','); at += 1 + (*at == ','))
			g_string_append_c(item, *at);
		char *equals = strchr(item->str, '=');
		if (equals)
			*equals = '\0';
		if (strcmp(is_first && !equals ? implied : item->str, key) != 0)
			continue;
		g_free(value);
		value = g_strdup(equals ? equals + 1 : is_first ? item->str : "on");
	}
	return value;
}

/* Returns a copy of `wanted` from the first -device or -chardev whose `key` is `value`. */
static char *look_up(char *const *words, const char *option, const char *key, const char *value,
		     const char *wanted)
{
	for (; words[0] && words[1]; words++) {
		g_autofree char *its =
			is_option(words[0], option) ? property(words[1], "driver", key) : NULL;
		if (its && !strcmp(its, value))
			return property(words[1], "driver", wanted);
	}
	return NULL;
}

char *vp_command_line_vm_name(char *const *words)
{
	const char *option = vp_command_line_option(words, "name");
	g_autofree char *name = option ? property(option, "guest", "guest") : NULL;
	/* Firecracker has only an id. Proxmox's id is a number, and is used only if the name is
	 * missing. */
	const char *known = name && *name ? name : vp_command_line_option(words, "id");
	return known && *known ? vp_printable(known, 255) : NULL;
}

char *vp_command_line_port_path(char *const *words, const char *port)
{
	g_autofree char *chardev = look_up(words, "device", "name", port, "chardev");
	g_autofree char *server =
		chardev ? look_up(words, "chardev", "id", chardev, "server") : NULL;
	return server && strcmp(server, "off") != 0
		       ? look_up(words, "chardev", "id", chardev, "path")
		       : NULL;
}

bool vp_command_line_has_cid(char *const *words, uint32_t cid)
{
	g_autofree char *number = g_strdup_printf("%u", cid);
	g_autofree char *driver = look_up(words, "device", "guest-cid", number, "driver");
	return driver != NULL;
}

bool vp_command_line_is_libvirts(char *const *words)
{
	g_autofree char *monitor = look_up(words, "chardev", "id", "charmonitor", "id");
	return monitor && vp_command_line_option(words, "uuid");
}
