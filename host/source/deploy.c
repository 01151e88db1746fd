#include "host/source/deploy.h"

#include "common/protocol.h"
#include "host/base/files.h"
#include "host/source/qga_files.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#define AGENT "virt-perf-agent"
#define ANY_ARCHITECTURE "any"
#define MAX_AGENT_BYTES (64U << 20)
#define OFFER_INTERVAL (500 * VP_MS)
/* qemu-ga logs each question about the script, so the pauses between them double. */
#define FIRST_STATUS_PAUSE VP_SECOND
#define SCRIPT_PAUSE (200 * VP_MS)
#define READ_AHEAD (16U << 10)
#define EXIT_PORT_TAKEN 3
#define EXIT_INSTALLED 4

const char *const vp_qga_deploying[] = { "guest-exec", "guest-exec-status", NULL };

/* qemu-ga logs a command's arguments, so the shell gets the script on its standard input. The
 * script is preceded by the token, the architecture and size of each agent, how often to poll for
 * the host, and the directories of the package's udev rule.
 *
 * A saturated guest takes seconds to start a program, so the script uses the shell's own commands
 * where it can, and makes its directory while the channel is being plugged. With autogroups a nice
 * value counts only within a session, so qemu-ga's group is raised too, until the script ends.
 *
 * A port without a host reads as empty but blocks writes, so the script reads first. Tokens grow
 * with time, which lets the script of a killed run give way. The line after the program shows that
 * all of it came. Some shells cannot detect a noexec mount, so a program that fails to start is
 * moved to the next directory. */
/* clang-format off */
static const char script[] =
	"PATH=$PATH:/usr/bin:/bin LC_ALL=C size= refusals=0 dir= nice=\n"
	"fail() { echo \"$2\" >&2; exit $1; }\n"
	"for lib in $libs; do\n"
	"  [ ! -e $lib/udev/rules.d/60-virt-perf-agent.rules ] ||\n"
	"    fail 4 'its installed agent does not answer'\n"
	"done\n"
	"{ read -r arch </proc/sys/kernel/arch; } 2>/dev/null || arch=$(uname -m)\n"
	"for offer in $offers; do\n"
	"  case ${offer%:*} in \"$arch\" | " ANY_ARCHITECTURE ") arch=${offer%:*} size=${offer#*:}; break ;; esac\n"
	"done\n"
	"[ -n \"$size\" ] || fail 1 \"the host has no agent for $arch; put one beside its own, as " AGENT "-$arch\"\n"
	"leave() {\n"
	"  [ ! -d \"$dir\" ] || rm -rf \"$dir\"\n"
	"  [ -z \"$nice\" ] || echo $nice >/proc/self/autogroup\n"
	"}\n"
	"trap leave EXIT\n"
	"trap 'exit 1' HUP INT TERM PIPE\n"
	"{\n"
	"  read -r group word nice </proc/self/autogroup &&\n"
	"    [ $nice -gt -19 ] && echo -19 >/proc/self/autogroup || nice=\n"
	"  renice -n -19 -p $$\n"
	"} >/dev/null 2>&1\n"
	"places='/dev/shm /run /tmp /var/tmp /dev /root /'\n"
	"next_directory() {\n"
	"  while [ $# -gt 0 ]; do\n"
	"    dir=$1/.virt-perf-deploy.$token.$$\n"
	"    agent=$dir/" AGENT "\n"
	"    shift\n"
	"    left=$*\n"
	"    mkdir -m 700 $dir 2>/dev/null || continue\n"
	"    true >$agent && chmod 700 $agent && [ -x $agent ] && return\n"
	"    rm -rf $dir\n"
	"  done\n"
	"  dir=$old\n"
	"  fail 1 \"no directory in the guest allows a program; tried $places\"\n"
	"}\n"
	"find_port() {\n"
	"  for port in /sys/class/virtio-ports/*; do\n"
	"    read -r name <$port/name && [ \"$name\" = " VP_CHANNEL_NAME " ] &&\n"
	"      port=/dev/${port##*/} && [ -c $port ] && return\n"
	"  done 2>/dev/null\n"
	"  return 1\n"
	"}\n"
	"await() {\n"
	"  while read -r line; do\n"
	"    case $line in\n"
	"    \"virt-perf-$1 $token\") return ;;\n"
	"    \"virt-perf-offer \"*) [ \"${line#* }\" -gt $token ] && fail 1 'a later run took over' ;;\n"
	"    esac\n"
	"  done <&3 2>/dev/null\n"
	"  return 1\n"
	"}\n"
	"old=\n"
	"next_directory $places\n"
	"while :; do\n"
	"  if find_port; then\n"
	"    if { command exec 3<>$port; } 2>/dev/null; then\n"
	"      await offer && break\n"
	"      exec 3<&-\n"
	"    elif [ $((refusals += 1)) -gt 3 ]; then\n"
	"      fail 3 \"qemu-ga cannot open $port; SELinux may confine it\"\n"
	"    fi\n"
	"  fi\n"
	"  [ $((tries -= 1)) -gt 0 ] || fail 1 'the channel does not appear in the guest'\n"
	"  sleep 0.2 2>/dev/null || sleep 1\n"
	"done\n"
	"echo \"virt-perf-ready $arch $token\" >&3 && await agent || fail 1 'the host has left'\n"
	"for place in $places; do\n"
	"  for stale in $place/.virt-perf-deploy.*; do\n"
	"    [ \"$stale\" = $dir ] || [ ! -O \"$stale\" ] || rm -rf \"$stale\"\n"
	"  done\n"
	"done\n"
	"head -c $size <&3 >$agent && await end || fail 1 \"the agent could not be written to $dir\"\n"
	"exec 3<&-\n"
	"until $agent --ephemeral 2>/dev/null; do\n"
	"  old=$dir\n"
	"  next_directory $left\n"
	"  cat $old/" AGENT " >$agent || : >$agent\n"
	"  rm -rf $old\n"
	"  [ -s $agent ] || fail 1 \"the agent could not be written to $dir\"\n"
	"done\n";
/* clang-format on */

struct deployable_agent {
	char *path, *architecture;
	uint64_t size;
};

struct vp_deployment {
	struct vp_qga *qga;
	struct vp_setup_time *setup_time; /* may be NULL */
	GPtrArray *agents;
	struct vp_buffer program; /* the one that the script has chosen */
	char token[24];
	enum vp_deployment_state state;
	struct vp_error complaint;
	uint64_t pid;	 /* of the script; 0 until guest-exec has answered */
	uint64_t ask_at; /* when to ask for its status; 0 while a command is under way */
	uint64_t pause;	 /* after the next answer */
	bool sent;
};

int vp_agent_find(char **path, struct vp_error *err)
{
	const char *chosen = g_getenv("VIRT_PERF_AGENT");
	if (chosen) {
		*path = g_strdup(chosen);
		return 0;
	}
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *folder = g_path_get_dirname(self ? self : ".");
	static const char *const places[] = { "../guest-agent", "../libexec/virt-perf",
					      VP_AGENT_DIR };
	for (size_t i = 0; i < VP_COUNT(places); i++) {
		g_autofree char *place = g_canonicalize_filename(places[i], folder);
		*path = g_build_filename(place, AGENT, NULL);
		if (!access(*path, R_OK))
			return 0;
		g_clear_pointer(path, g_free);
	}
	return vp_error_set(err, ENOENT,
			    AGENT " is not in " VP_AGENT_DIR
				  "; install virt-perf again, or set VIRT_PERF_AGENT to its path");
}

static void free_agent(void *pointer)
{
	struct deployable_agent *agent = pointer;
	g_free(agent->path);
	g_free(agent->architecture);
	g_free(agent);
}

static int add_agent(GPtrArray *agents, const char *path, const char *architecture,
		     struct vp_error *err)
{
	struct stat st;
	if (stat(path, &st) < 0)
		return vp_error_errno(err, "cannot read %s", path);
	const struct deployable_agent agent = { g_strdup(path), g_strdup(architecture),
						(uint64_t)st.st_size };
	g_ptr_array_add(agents, g_memdup2(&agent, sizeof(agent)));
	return 0;
}

/* A guest gets the first agent that fits. An agent for another architecture than the host's has
 * that architecture in its name, unless the user has chosen the file. */
static int list_agents(GPtrArray *agents, struct vp_error *err)
{
	g_autofree char *own = NULL;
	VP_TRY(vp_agent_find(&own, err));
	struct utsname host;
	uname(&host);
	VP_TRY(add_agent(agents, own, host.machine, err));
	g_autofree char *folder = g_path_get_dirname(own);
	g_autoptr(GPtrArray) paths = vp_list_matching(folder, AGENT "-+([a-z0-9_])");
	VP_EACH(const char, path, paths)
		VP_TRY(add_agent(agents, path, strrchr(path, '-') + 1, err));
	return g_getenv("VIRT_PERF_AGENT") ? add_agent(agents, own, ANY_ARCHITECTURE, err) : 0;
}

static int read_program(struct vp_deployment *d, const struct deployable_agent *agent,
			struct vp_failure *failure)
{
	int r = vp_read_file(agent->path, MAX_AGENT_BYTES, &d->program);
	r = r == 0 && d->program.len != agent->size ? -ESTALE : r;
	if (r == 0)
		return 1;
	vp_error_format(&failure->error, "cannot read %s: %s", agent->path, g_strerror(-r));
	return vp_failure_set(failure, VP_DEGRADE);
}

/* The guest's log shows `purpose`, which the shell takes for an argument. In braces, the shell
 * reads all of the text before it runs any, so no command can swallow the rest. */
static json_object *shell_command(const char *purpose, const char *token, const char *text)
{
	const char *const words[] = { "-s", purpose, token };
	json_object *arguments = json_object_new_object(), *list = json_object_new_array();
	for (size_t i = 0; i < VP_COUNT(words); i++)
		json_object_array_add(list, json_object_new_string(words[i]));
	g_autofree char *input = g_strdup_printf("{\n%s\n} </dev/null\n", text);
	g_autofree char *encoded = g_base64_encode((const guchar *)input, strlen(input));
	vp_json_set_text(arguments, "path", "/bin/sh");
	json_object_object_add(arguments, "arg", list);
	vp_json_set_text(arguments, "input-data", encoded);
	vp_json_set_flag(arguments, "capture-output", true);
	return arguments;
}

static int run_script(struct vp_deployment *d, bool prefer_installed, struct vp_failure *failure)
{
	uint64_t patience = VP_BUSY_FACTOR * vp_watchdog_timeout(vp_qga_watchdog(d->qga));
	g_autoptr(GString) offers = g_string_new(NULL);
	VP_EACH(const struct deployable_agent, agent, d->agents)
		g_string_append_printf(offers, "%s:%" PRIu64 " ", agent->architecture, agent->size);
	g_autofree char *quoted = g_shell_quote(offers->str);
	g_autofree char *text = g_strdup_printf(
		"token=%s offers=%s tries=%llu libs='%s'\n%s", d->token, quoted,
		patience / SCRIPT_PAUSE,
		prefer_installed ? "/usr/lib /lib /usr/local/lib /etc" : "", script);
	return vp_qga_send(d->qga, "guest-exec",
			   shell_command("virt-perf on the host starts its profiling agent, run",
					 d->token, text),
			   failure);
}

int vp_deployment_start(struct vp_qga *qga, bool prefer_installed, struct vp_deployment **out,
			struct vp_failure *failure)
{
	struct vp_deployment *d = g_new0(struct vp_deployment, 1);
	d->qga = qga;
	d->pause = FIRST_STATUS_PAUSE;
	g_snprintf(d->token, sizeof(d->token), "%" PRId64, g_get_real_time());
	d->agents = g_ptr_array_new_with_free_func(free_agent);
	if (list_agents(d->agents, &failure->error) < 0 ||
	    run_script(d, prefer_installed, failure) < 0) {
		d->state = VP_DEPLOYMENT_FAILED;
		vp_deployment_free(d);
		return vp_failure_set(failure, VP_DEGRADE);
	}
	*out = d;
	return 0;
}

void vp_deployment_count_time(struct vp_deployment *d, struct vp_setup_time *t)
{
	d->setup_time = t;
}

static void end(struct vp_deployment *d, enum vp_deployment_state state, const char *complaint)
{
	d->state = state;
	vp_error_format(&d->complaint, "%s",
			complaint[0] ? complaint : "a command failed in the guest");
	vp_qga_release(d->qga);
}

static void on_exit_of_script(struct vp_deployment *d, json_object *status)
{
	VP_AUTO_BUFFER text = { 0 };
	vp_qga_decode(vp_json_text(status, "err-data"), &text);
	g_autofree char *complaint =
		vp_printable(g_strstrip(g_strdelimit(vp_buffer_text(&text), "\n", ' ')), 200);
	uint64_t code = vp_json_number(status, "signal") ? 1 : vp_json_number(status, "exitcode");
	end(d,
	    code == 0		      ? VP_DEPLOYMENT_DONE
	    : code == EXIT_INSTALLED  ? VP_DEPLOYMENT_INSTALLED
	    : code == EXIT_PORT_TAKEN ? VP_DEPLOYMENT_PORT_TAKEN
				      : VP_DEPLOYMENT_FAILED,
	    complaint);
}

static int ask_about_script(struct vp_deployment *d, uint64_t deadline, struct vp_failure *failure)
{
	if (d->ask_at > vp_now())
		return 0;
	if (d->ask_at) {
		json_object *arguments = json_object_new_object();
		vp_json_set_number(arguments, "pid", d->pid);
		d->ask_at = 0;
		VP_TRY(vp_qga_send(d->qga, "guest-exec-status", arguments, failure));
	}
	g_autoptr(json_object) result = NULL;
	int r = vp_qga_receive(d->qga, deadline, &result, failure);
	if (r <= 0)
		return r;
	vp_qga_release(d->qga);
	d->ask_at = vp_now() + d->pause;
	d->pause *= 2;
	if (d->pid && vp_json_flag(result, "exited"))
		on_exit_of_script(d, result);
	if (d->pid)
		return 0;
	d->pid = vp_json_number(result, "pid");
	if (!d->sent)
		vp_setup_time_begin(d->setup_time);
	vp_watchdog_feed(vp_qga_watchdog(d->qga));
	return d->pid ? 0
		      : vp_fail(failure, VP_DEGRADE, "qemu-ga's reply to guest-exec is malformed");
}

static enum vp_deployment_state poll_until(struct vp_deployment *d, uint64_t deadline)
{
	struct vp_failure failure;
	if (d->state == VP_DEPLOYMENT_RUNNING && ask_about_script(d, deadline, &failure) < 0)
		end(d, VP_DEPLOYMENT_FAILED, failure.error.message);
	return d->state;
}

enum vp_deployment_state vp_deployment_poll(struct vp_deployment *d)
{
	return poll_until(d, 0);
}

enum vp_deployment_state vp_deployment_poll_seldom(struct vp_deployment *d)
{
	return poll_until(d, vp_now() + VP_WATCHDOG_TICK);
}

const char *vp_deployment_complaint(const struct vp_deployment *d)
{
	return d->complaint.message;
}

static int broke(struct vp_failure *failure)
{
	return vp_fail(failure, VP_DEGRADE, "the agent's channel broke");
}

static int send_all(struct vp_deployment *d, struct vp_transport *transport, const void *data,
		    size_t len, struct vp_failure *failure)
{
	struct vp_watchdog *watchdog = vp_qga_watchdog(d->qga);
	for (size_t done = 0; done < len;) {
		VP_TRY(vp_watchdog_check(watchdog, failure));
		int n = transport->send(transport, (const uint8_t *)data + done, len - done,
					vp_now() + VP_WATCHDOG_TICK);
		if (n < 0)
			return broke(failure);
		if (vp_deployment_poll(d) != VP_DEPLOYMENT_RUNNING && n == 0)
			return vp_fail(failure, VP_DEGRADE, "%s", d->complaint.message);
		if (n && d->sent)
			vp_watchdog_feed(watchdog);
		done += (size_t)n;
	}
	return 0;
}

/* The newlines end whatever an earlier host has left in the channel. */
static int send_word(struct vp_deployment *d, struct vp_transport *transport, const char *word,
		     struct vp_failure *failure)
{
	g_autofree char *line = g_strdup_printf("\n\nvirt-perf-%s %s\n", word, d->token);
	return send_all(d, transport, line, strlen(line), failure);
}

/* Returns 1 when the script is ready, and 0 if it has ended. */
static int await_script(struct vp_deployment *d, struct vp_transport *transport,
			struct vp_failure *failure)
{
	struct vp_watchdog *watchdog = vp_qga_watchdog(d->qga);
	const size_t step = 4096, longest_line = 256;
	const uint64_t began = vp_now();
	VP_AUTO_BUFFER heard = { 0 };
	const struct deployable_agent *chosen = NULL;
	vp_watchdog_begin(watchdog, "waiting for qemu-ga to start a shell", 2);
	for (uint64_t offer_at = 0; vp_deployment_poll(d) == VP_DEPLOYMENT_RUNNING;) {
		VP_TRY(vp_watchdog_check(watchdog, failure));
		if (vp_now() >= offer_at) {
			VP_TRY(send_word(d, transport, "offer", failure));
			offer_at = vp_now() + vp_repeat_interval(OFFER_INTERVAL, vp_now() - began);
		}
		int n = transport->receive(transport, vp_buffer_room(&heard, step), step,
					   vp_now() + VP_WATCHDOG_TICK, -1);
		if (n < 0)
			return broke(failure);
		heard.len += (size_t)n;
		VP_EACH(const struct deployable_agent, agent, d->agents) {
			g_autofree char *ready = g_strdup_printf("virt-perf-ready %s %s\n",
								 agent->architecture, d->token);
			if (!chosen && memmem(heard.data, heard.len, ready, strlen(ready)))
				chosen = agent;
		}
		if (chosen)
			return read_program(d, chosen, failure);
		vp_buffer_drop_front(&heard, vp_sub_sat(heard.len, longest_line));
	}
	return 0;
}

int vp_deployment_send(struct vp_deployment *d, struct vp_transport *transport,
		       struct vp_failure *failure)
{
	int r = await_script(d, transport, failure);
	if (r <= 0)
		return r;
	vp_watchdog_begin(vp_qga_watchdog(d->qga), "starting the agent in it", 2);
	d->sent = true;
	vp_setup_time_begin(d->setup_time);
	VP_TRY(send_word(d, transport, "agent", failure));
	/* Some versions of head read past what they are asked for, and swallow the first copies of
	 * this line.
	 */
	g_autofree char *last = g_strdup_printf("\nvirt-perf-end %s\n", d->token);
	for (size_t end = d->program.len + READ_AHEAD; d->program.len < end;)
		vp_buffer_put(&d->program, last, strlen(last));
	VP_TRY(send_all(d, transport, d->program.data, d->program.len, failure));
	vp_buffer_clear(&d->program);
	return 1;
}

static bool may_wait(struct vp_deployment *d)
{
	struct vp_failure ignored;
	return d->state == VP_DEPLOYMENT_RUNNING &&
	       vp_watchdog_check_silence(vp_qga_watchdog(d->qga), &ignored) == 0;
}

static void await_answer(struct vp_deployment *d)
{
	while (!d->ask_at && may_wait(d))
		poll_until(d, vp_now() + VP_WATCHDOG_TICK);
}

void vp_deployment_free_socket(struct vp_deployment *d)
{
	if (!d || !vp_qga_holds_socket(d->qga))
		return;
	vp_watchdog_begin(vp_qga_watchdog(d->qga), "waiting for qemu-ga", 1);
	await_answer(d);
	if (!d->ask_at && d->state == VP_DEPLOYMENT_RUNNING)
		end(d, VP_DEPLOYMENT_FAILED, "qemu-ga does not answer");
}

/* qemu-ga reports an exit only when it is asked. The script is about to end, so the pauses between
 * the questions start small again. */
static void await_exit(struct vp_deployment *d)
{
	d->pause = 2 * VP_WATCHDOG_TICK;
	d->ask_at = MIN(d->ask_at, 1);
	while (may_wait(d))
		if (poll_until(d, vp_now() + VP_WATCHDOG_TICK) == VP_DEPLOYMENT_RUNNING &&
		    d->ask_at)
			vp_wait_for_fd(-1, 0, MIN(d->ask_at, vp_now() + VP_WATCHDOG_TICK), -1);
}

/* A script that is still waiting for the host would keep its directory until it gives up. */
static void cancel(struct vp_deployment *d)
{
	await_answer(d);
	if (!may_wait(d))
		return;
	g_autofree char *command = g_strdup_printf(
		"PATH=$PATH:/usr/bin:/bin; grep -q %s /proc/%" PRIu64 "/cmdline && kill %" PRIu64,
		d->token, d->pid, d->pid);
	struct vp_failure ignored;
	g_autoptr(json_object) started = NULL;
	if (vp_qga_execute(
		    d->qga, "guest-exec",
		    shell_command("virt-perf on the host cancels its run", d->token, command),
		    &started, &ignored) < 0)
		return;
	await_exit(d);
	d->pid = vp_json_number(started, "pid");
	d->state = VP_DEPLOYMENT_RUNNING;
	d->ask_at = 1;
	await_exit(d);
}

void vp_deployment_free(struct vp_deployment *d)
{
	if (!d)
		return;
	if (d->state == VP_DEPLOYMENT_RUNNING)
		vp_watchdog_begin(vp_qga_watchdog(d->qga), "waiting for qemu-ga", 1);
	if (d->sent)
		await_exit(d);
	else
		cancel(d);
	vp_qga_release(d->qga);
	vp_buffer_clear(&d->program);
	g_ptr_array_unref(d->agents);
	g_free(d);
}
