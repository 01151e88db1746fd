/* The rules on how a VM is set up: emulation, its CPU model, its clock, nesting and split locks. */
#include "host/base/words.h"
#include "host/findings/code_match.h"
#include "host/findings/table.h"

/* Translated code is some five to ten times as slow as native code. */
#define COST_OF_EMULATION 0.8
/* Code that is written for an extension is at least twice as fast. */
#define COST_OF_GENERIC_CODE 0.5
/* An exit takes 1 to 3 us on bare metal. */
#define NS_A_NESTED_EXIT 10000

void vp_judge_emulation(const struct vp_figures *f, struct vp_judging *j)
{
	const char *arch = vp_setting(f->vm, VP_COUNTER_EMULATES),
		   *native = vp_setting(f->host, VP_COUNTER_HOST_ARCH);
	/* An emulator's threads are no vCPUs, and `running` is then only a floor for exit rates. */
	double used = vp_instance_value(f->vm, VP_COUNTER_VM_CPU),
	       busy = isnan(used) ? f->running : used;
	if (!arch[0] || !vp_stands_out(f, COST_OF_EMULATION * busy, 0))
		return;
	struct vp_vm_finding *finding =
		vp_found(j, COST_OF_EMULATION * busy,
			 "runs under emulation, which takes %.0f%% of one CPU and is "
			 "many times as slow as KVM",
			 100 * busy / f->window);
	if (strcmp(arch, native) != 0 && !(!strcmp(arch, "i386") && !strcmp(native, "x86_64"))) {
		vp_say(&finding->cause, "it is an %s machine on an %s host", arch, native);
		vp_say(&finding->advice, "run it on a host of its own architecture");
	} else if (vp_instance_last(f->host, VP_COUNTER_HOST_HAS_KVM) == 0) {
		vp_say(&finding->cause, "the host has no KVM");
		vp_say(&finding->advice, "turn on virtualization in its firmware, load KVM, and "
					 "restart the VM with it");
		vp_remedy(finding, "modprobe kvm_intel || modprobe kvm_amd");
	} else {
		bool is_domain = vp_remedy_virt_xml(finding, f->vm, "--edit --xml ./@type=kvm");
		vp_say(&finding->cause,
		       is_domain ? "its domain has type='qemu'" : "its QEMU has not got KVM");
		vp_say(&finding->advice, is_domain
						 ? "change that, and then shut it down and start it"
						 : "start it with -accel kvm");
	}
}

/* The code that programs fall back to without a feature. Distributions strip these libraries of the
 * names of their assembly, so code without a name counts there too. */
static const struct {
	const char *features; /* patterns, of which the model has to hide one */
	struct vp_code_patterns code;
} fallbacks[] = {
	{ "aes pclmulqdq",
	  { "aes_encrypt aes_decrypt crypto_aes_* gf128mul_* ghash_* crypto_xts_* xts_*",
	    "*AES_??crypt* *vpaes* *bsaes* gcm_g*_4bit *_aes_ssse3_* *aes_amd64_* "
	    "*nettle_aes*crypt* "
	    "*cryptBlockGo* *cryptBlockGeneric* *rijndael*",
	    "libcrypto.so* libgcrypt.so* libnettle.so* libgnutls.so* libfreebl*" } },
	{ "sse4_2 pclmulqdq",
	  { "crc32_body *crc32c_le* crc32_le* crc_t10dif_generic",
	    "*crc32c_sb8 *crc32*_sw* *crc32_slice*", NULL } },
	{ "sha_ni",
	  { "sha1_transform* sha256_transform* sha256_blocks_generic",
	    "sha1_block_data_order* sha256_block_data_order*", NULL } },
	{ "avx avx2",
	  { "raid6_sse2* xor_sse*",
	    "*_sse2 *_sse2_* *_ssse3 *_ssse3_* *_sse4* *_PRESCOTT *_CORE2 *_NEHALEM",
	    "libopenblas* libblis* libmkl_* libtorch_cpu* libggml* libx264* libx265* libdav1d* "
	    "libvpx* libaom*" } },
};

static bool hides_any(const char *hidden, const char *features)
{
	g_auto(GStrv) words = g_strsplit(features, " ", -1);
	for (char **word = words; *word; word++)
		if (vp_words_have(hidden, *word))
			return true;
	return false;
}

void vp_judge_cpu_model(const struct vp_figures *f, struct vp_judging *j)
{
	const char *hidden = vp_setting(f->vm, VP_COUNTER_CPU_HIDES);
	if (hidden[0] && !vp_has_function_names(f) && vp_stands_out(f, f->running, 0))
		vp_unexamined(j,
			      "its CPU model hides %s, and only the names of its functions can "
			      "tell whether "
			      "that matters",
			      hidden);
	struct vp_hot_match worst = { 0 };
	for (size_t i = 0; hidden[0] && i < VP_COUNT(fallbacks); i++) {
		struct vp_hot_match hot = hides_any(hidden, fallbacks[i].features)
						  ? vp_hot_match(f, &fallbacks[i].code)
						  : worst;
		worst = hot.ns > worst.ns ? hot : worst;
	}
	if (!vp_stands_out(f, COST_OF_GENERIC_CODE * worst.ns, f->running))
		return;
	struct vp_vm_finding *finding = vp_found(
		j, COST_OF_GENERIC_CODE * worst.ns,
		"spends %.0f%% of its time in the guest on code for older CPUs, as in %.80s",
		100 * worst.share, worst.hottest);
	vp_say(&finding->cause, "its CPU model %s hides the host's %s",
	       vp_setting(f->vm, VP_COUNTER_CPU_MODEL), hidden);
	bool is_domain = vp_remedy_virt_xml(finding, f->vm,
					    "--edit --cpu clearxml=yes,mode=host-passthrough");
	vp_say(&finding->advice, is_domain ? "pass the host's CPU through, or the newest model "
					     "that all its hosts have, and "
					     "then shut it down and start it"
					   : "start it with -cpu host");
}

/* The host handles each exit of a nested guest twice, and the guest's hypervisor once more. */
void vp_judge_nested_guests(const struct vp_figures *f, struct vp_judging *j)
{
	double runs = vp_instance_value(f->vm, VP_COUNTER_NESTED_RUNS);
	/* Each run brings several further exits, for the instructions with which the guest
	 * switches. */
	if (!(10 * runs >= f->exits - f->halt_exits && runs > 0) ||
	    !vp_stands_out(f, f->on_host, f->running))
		return;
	struct vp_vm_finding *finding = vp_found(
		j, f->on_host, "spends %.0f%% of its running time on the exits of nested guests",
		vp_percent_of(f->on_host, f->running));
	vp_say(&finding->cause,
	       "it runs guests of its own, as Windows does for VBS and WSL, and enters them %.0f "
	       "times a second",
	       vp_each_second(f, runs));
	vp_say(&finding->advice, "run those guests directly on the host");
}

/* An emulator is no hypervisor: under it all code is slow, and not only exits. */
void vp_judge_nested_host(const struct vp_figures *f, struct vp_judging *j)
{
	const char *hypervisor = vp_setting(f->host, VP_COUNTER_HOST_HYPERVISOR);
	if (!hypervisor[0] || g_str_has_prefix(hypervisor, "TCG") || !(f->exits > 0) ||
	    f->on_host < NS_A_NESTED_EXIT * f->exits ||
	    !vp_stands_out(f, f->on_host, 2 * f->running))
		return;
	struct vp_vm_finding *finding = vp_found(
		j, f->on_host, "spends %.0f%% of its running time on exits that take %s each",
		vp_percent_of(f->on_host, f->running),
		vp_amount(VP_AS_NS, f->on_host / f->exits).text);
	vp_say(&finding->cause,
	       "the host is itself a guest of %s, so each exit passes two hypervisors", hypervisor);
	vp_say(&finding->advice, "run this VM on bare metal");
}

/* The polls may be few, so the loss is also bounded by the sleep that no halt explains. */
void vp_judge_split_locks(const struct vp_figures *f, struct vp_judging *j)
{
	double polled = fmax(vp_instance_value(f->vm, VP_COUNTER_SPLIT_LOCKED), 0) * f->window,
	       lost = fmin(polled, vp_instance_value(f->vm, VP_COUNTER_ASLEEP) -
					   fmax(vp_instance_value(f->vm, VP_COUNTER_HALT_WAIT), 0));
	if (!vp_stands_out(f, lost, f->running + lost))
		return;
	struct vp_vm_finding *finding = vp_found(
		j, lost, "is put to sleep for about %.0f%% of the time that its vCPUs want to run",
		vp_percent_of(lost, f->running + lost));
	vp_say(&finding->cause,
	       "its code takes split locks, and the host stalls a vCPU for 10 ms at each");
	vp_say(&finding->advice,
	       "mend that code, whose address is in the host's kernel log, or lift the penalty, "
	       "after which such locks slow the whole host");
	vp_remedy(finding, "sysctl kernel.split_lock_mitigate=0");
}
