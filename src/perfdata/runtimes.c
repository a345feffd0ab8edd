#include "perfdata/runtimes.h"

#include "perfdata/images.h"

#include <fnmatch.h>

static const struct {
	const char *name, *files;
	const char *for_names, *for_stacks;
	bool interprets; /* without the flag it has no generated code at all */
} known[GP_RUNTIMES] = {
	{ "Node", "@(node|nodejs|libnode.so*)",
	  "start node with --perf-basic-prof --interpreted-frames-native-stack" },
	{ "Java", "libjvm.so",
	  "start java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions "
	  "-XX:+DumpPerfMapAtExit; or, while it runs, run 'jcmd PID Compiler.perfmap'",
	  "start java with -XX:+PreserveFramePointer" },
	{ "Python", "?(lib)python3.@(1[2-9]|[2-9][0-9])*",
	  "start python with -X perf, or with PYTHONPERFSUPPORT=1", .interprets = true },
	{ ".NET", "libcoreclr.so", "start it with DOTNET_PerfMapEnabled=1" },
};

int gp_runtime_of(const char *path)
{
	const char *slash = strrchr(path, '/');

	for (int i = 0; slash && i < GP_RUNTIMES; i++)
		if (fnmatch(known[i].files, slash + 1, FNM_EXTMATCH) == 0)
			return i;
	return -1;
}

static bool is_jit(const struct gp_frame *frame)
{
	return g_str_has_prefix(frame->function->object, GP_JIT_IMAGE_PREFIX);
}

void gp_runtimes_count(struct gp_runtimes *runtimes, int runtime, const struct gp_sample *sample)
{
	struct gp_runtime_samples *samples = &runtimes->samples[runtime];
	bool named = false, unnamed = false;

	for (size_t i = 0; i < sample->n_frames; i++)
		if (is_jit(sample->frames[i]))
			*(sample->frames[i]->function->known ? &named : &unnamed) = true;
	samples->all++;
	samples->named += named;
	samples->unnamed += unnamed && !named;
	samples->ending_in_jit += sample->has & GP_HAS_STACK && sample->n_frames &&
				  is_jit(sample->frames[sample->n_frames - 1]);
}

void gp_runtimes_advise(const struct gp_runtimes *runtimes, GPtrArray *sentences)
{
	for (int i = 0; i < GP_RUNTIMES; i++) {
		const struct gp_runtime_samples *samples = &runtimes->samples[i];

		if (known[i].interprets ? samples->all && !samples->named && !samples->unnamed
					: samples->unnamed > samples->named)
			g_ptr_array_add(sentences,
					g_strdup_printf("%s functions are not named: %s",
							known[i].name, known[i].for_names));
		if (known[i].for_stacks &&
		    samples->ending_in_jit > (samples->named + samples->unnamed) / 10)
			g_ptr_array_add(sentences,
					g_strdup_printf("stacks stop at %s's frames: %s",
							known[i].name, known[i].for_stacks));
	}
}
