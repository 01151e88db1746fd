/* Runs a fuzz target over the files in a directory, without libFuzzer. */
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
	g_autoptr(GDir) dir = argc == 2 ? g_dir_open(argv[1], 0, NULL) : NULL;
	unsigned count = 0;
	for (const char *name; dir && (name = g_dir_read_name(dir)); count++) {
		g_autofree char *path = g_build_filename(argv[1], name, NULL);
		VP_AUTO_BUFFER input = { 0 };
		g_assert(vp_read_file(path, SIZE_MAX, &input) == 0);
		puts(name);
		LLVMFuzzerTestOneInput(input.data, input.len);
	}
	return count == 0;
}
