/* libvirt's test driver gives the domain. It has no jobs and no qemu-ga, so those calls are
 * replaced here. */
#include "host/source/connection.h"

#include "tests/unit/unit.h"

#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>

static struct {
	bool has_backup, has_block_job, migrates;
	const char *error;
} libvirt;

int virDomainGetJobStats(virDomainPtr domain, int *type, virTypedParameterPtr *params, int *nparams,
			 unsigned int flags)
{
	(void)domain, (void)flags;
	*type = libvirt.has_backup || libvirt.migrates ? VIR_DOMAIN_JOB_UNBOUNDED
						       : VIR_DOMAIN_JOB_NONE;
	return virTypedParamsAddInt(params, nparams, &(int){ 0 }, VIR_DOMAIN_JOB_OPERATION,
				    libvirt.migrates ? VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT
						     : VIR_DOMAIN_JOB_OPERATION_BACKUP);
}

int virDomainGetBlockJobInfo(virDomainPtr dom, const char *disk, virDomainBlockJobInfoPtr info,
			     unsigned int flags)
{
	(void)dom, (void)info, (void)flags;
	return libvirt.has_block_job && !strcmp(disk, "vdb");
}

char *virDomainQemuAgentCommand(virDomainPtr domain, const char *cmd, int timeout,
				unsigned int flags)
{
	(void)domain, (void)cmd, (void)timeout, (void)flags;
	return NULL;
}

const char *virGetLastErrorMessage(void)
{
	return libvirt.error ? libvirt.error : "";
}

#define DISK(name) "<disk type='file'><source file='/" name "'/><target dev='" name "'/></disk>"

struct fixture {
	char *path;
	struct vp_vm *vm;
	struct vp_watchdog *watchdog;
};

static int define_domain(void **state)
{
	struct fixture *f = *state = g_new0(struct fixture, 1);
	f->vm = vp_vm_new("web", 0, VP_VM_CHOSEN);
	f->vm->uuid = g_uuid_string_random();
	g_autofree char *xml = g_strdup_printf(
		"<node><domain type='test'><name>web</name><uuid>%s</uuid><memory>8192</memory>"
		"<os><type>hvm</type></os><devices>%s</devices>"
		"<seclabel type='static' model='apparmor'><label>web</label></seclabel>"
		"</domain></node>",
		f->vm->uuid, DISK("vda") DISK("vdb"));
	close(g_file_open_tmp(NULL, &f->path, NULL));
	f->vm->uri = g_strconcat("test://", f->path, NULL);
	f->watchdog = vp_watchdog_new(f->vm, 60 * VP_SECOND);
	memset(&libvirt, 0, sizeof(libvirt));
	return g_file_set_contents(f->path, xml, -1, NULL) ? 0 : -1;
}

static int remove_domain(void **state)
{
	struct fixture *f = *state;
	unlink(f->path);
	g_free(f->path);
	vp_watchdog_free(f->watchdog);
	vp_vm_free(f->vm);
	g_free(f);
	return 0;
}

static bool may_unplug(const struct fixture *f)
{
	struct vp_connection *c = NULL;
	struct vp_failure failure;
	assert_int_equal(vp_connection_open(f->vm, f->watchdog, false, false, &c, &failure), 0);
	bool is_safe = !vp_domain_unplug_hazard(vp_connection_facts(c));
	vp_connection_close(c);
	return is_safe;
}

static void under_apparmor_a_backup_or_block_job_forbids_an_unplug(void **state)
{
	assert_true(may_unplug(*state));
	libvirt.has_backup = true;
	assert_false(may_unplug(*state));
	libvirt.has_backup = false;
	libvirt.has_block_job = true;
	assert_false(may_unplug(*state));
}

static void a_job_that_begins_after_the_opening_is_seen(void **state)
{
	const struct fixture *f = *state;
	struct vp_connection *c = NULL;
	struct vp_failure failure;
	assert_int_equal(vp_connection_open(f->vm, f->watchdog, false, false, &c, &failure), 0);
	libvirt.has_backup = true;
	assert_int_equal(vp_connection_refresh(c, &failure), 0);
	assert_int_equal(vp_connection_check_jobs(c, &failure), 0);
	assert_non_null(vp_domain_unplug_hazard(vp_connection_facts(c)));
	libvirt.migrates = true;
	assert_true(vp_connection_check_jobs(c, &failure) < 0);
	assert_int_equal(failure.recovery, VP_RETRY);
	vp_connection_close(c);
}

static void libvirts_errors_are_understood_in_any_language(void **state)
{
	static const struct {
		const char *error, *message;
		enum vp_recovery recovery;
	} cases[] = {
		{ "Interner Fehler: Befehl 'guest-exec' nicht ausführbar: Command guest-exec has "
		  "been disabled",
		  "is blocked in the guest", VP_DROP },
		{ "内部错误：无法执行 'guest-exec'：Command guest-exec has been disabled: the "
		  "agent "
		  "is in frozen state",
		  "frozen, as for a backup", VP_RETRY },
		{ "erreur interne : échec de 'guest-exec' : Permission denied",
		  "failed in the guest: Permission denied", VP_DEGRADE },
		{ "Gast-Agent antwortet nicht: nicht verbunden", "does not answer", VP_RETRY },
	};
	const struct fixture *f = *state;
	struct vp_domain domain = { 0 };
	struct vp_failure failure;
	assert_int_equal(vp_domain_connect(&domain, f->vm->uri, f->vm->uuid, &failure.error), 0);
	for (size_t i = 0; i < VP_COUNT(cases); i++) {
		VP_AUTO(vp_qga_freep) struct vp_qga *qga = vp_qga_on_domain(&domain, f->watchdog);
		libvirt.error = cases[i].error;
		vp_watchdog_begin(f->watchdog, "waiting for qemu-ga", 1);
		assert_true(vp_qga_execute(qga, "guest-exec", NULL, NULL, &failure) < 0);
		assert_int_equal(failure.recovery, cases[i].recovery);
		assert_non_null(strstr(failure.error.message, cases[i].message));
	}
	vp_domain_disconnect(&domain);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(under_apparmor_a_backup_or_block_job_forbids_an_unplug,
					  define_domain, remove_domain),
	  cmocka_unit_test_setup_teardown(a_job_that_begins_after_the_opening_is_seen,
					  define_domain, remove_domain),
	  cmocka_unit_test_setup_teardown(libvirts_errors_are_understood_in_any_language,
					  define_domain, remove_domain))
