#include "common/proc_modules.h"

#include "tests/unit/unit.h"

static void only_live_modules_are_listed(void **state)
{
	char list[] = "[sudo] password for me: kvm 4096 1 kvm_amd, Live 0xffffffffc0001000 (OE)\r\n"
		      "late 8192 0 - Loading 0xffffffffc0002000\n"
		      "cut 8192 0 - Live\n"
		      "tun 100 0 - Live 0xffffffffc0004000";
	char *text = list;
	struct vp_kernel_part module;
	assert_true(vp_proc_modules_next(&text, &module));
	assert_string_equal(module.name, "kvm");
	assert_true(module.size == 4096 && module.start == 0xffffffffc0001000);
	assert_true(vp_proc_modules_next(&text, &module));
	assert_string_equal(module.name, "tun");
	assert_false(vp_proc_modules_next(&text, &module));
}

RUN_TESTS(cmocka_unit_test(only_live_modules_are_listed))
