/* Choosing a table of registers, and reading a user's list of them. */
#include "arch/regs.h"

#include "base/text.h"

#include <fnmatch.h>
#include <gateprof/recording.h>

/* 32-bit ARM is only ever read from a recording, so names are all that it needs. */
static const struct gp_register arm_names[] = {
	{ "r0" }, { "r1" }, { "r2" },  { "r3" }, { "r4" }, { "r5" }, { "r6" }, { "r7" },
	{ "r8" }, { "r9" }, { "r10" }, { "fp" }, { "ip" }, { "sp" }, { "lr" }, { "pc" },
};

static const struct gp_register_set arm = {
	.arch = "arm",
	.registers = arm_names,
	.count = G_N_ELEMENTS(arm_names),
	.ip = 15,
	.sp = 13,
	.fp = 11,
	.link = 14,
};

static const struct {
	const char *pattern;
	const struct gp_register_set *set;
} machines[] = {
	{ "x86*", &gp_registers_x86_64 },  { "amd64", &gp_registers_x86_64 },
	{ "i?86", &gp_registers_x86_64 },  { "aarch64*", &gp_registers_arm64 },
	{ "arm64*", &gp_registers_arm64 }, { "arm*", &arm },
};

const struct gp_register_set *gp_registers_for(const char *machine)
{
	g_autofree char *name = g_ascii_strdown(machine, -1);

	for (size_t i = 0; i < G_N_ELEMENTS(machines); i++)
		if (fnmatch(machines[i].pattern, name, 0) == 0)
			return machines[i].set;
	return NULL;
}

const struct gp_register_set *gp_registers_native(void)
{
#ifdef __aarch64__
	return &gp_registers_arm64;
#else
	return &gp_registers_x86_64;
#endif
}

static uint64_t all_of(const struct gp_register_set *set, bool precise)
{
	uint64_t mask = 0;

	for (unsigned bit = 0; bit < set->count; bit++) {
		const struct gp_register *reg = &set->registers[bit];

		if (reg->name && (reg->capture == GP_REGISTER_GENERAL ||
				  (reg->capture == GP_REGISTER_NOT_PRECISE && !precise)))
			mask |= UINT64_C(1) << bit;
	}
	return mask;
}

static struct gp_error *check_capture(const struct gp_register *reg, bool precise)
{
	if (reg->capture == GP_REGISTER_NEVER)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "leave it out; see 'gateprof list regs'",
				    "a 64-bit kernel does not sample the segment register '%s'",
				    reg->name);
	if (reg->capture == GP_REGISTER_NOT_PRECISE && precise)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "leave it out, or drop the event's :p",
				    "a precise event cannot capture the segment register '%s': "
				    "PEBS stores only flags, ip and the general registers",
				    reg->name);
	return NULL;
}

static struct gp_error *add_register(const struct gp_register_set *set, const char *name,
				     bool precise, uint64_t *mask)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autofree char *hint = NULL;

	if (g_ascii_strcasecmp(name, "all") == 0) {
		*mask |= all_of(set, precise);
		return NULL;
	}
	for (unsigned bit = 0; bit < set->count; bit++) {
		const struct gp_register *reg = &set->registers[bit];

		if (!reg->name)
			continue;
		if (g_ascii_strcasecmp(name, reg->name) == 0 ||
		    (reg->alias && g_ascii_strcasecmp(name, reg->alias) == 0)) {
			*mask |= UINT64_C(1) << bit;
			return check_capture(reg, precise);
		}
		gp_nearest_offer(nearest, reg->name, NULL);
	}
	hint = gp_nearest_hint(nearest);
	return gp_error_new(GP_ERROR_NOT_FOUND, hint ? hint : "see 'gateprof list regs'",
			    "%s has no register '%s'", set->arch, name);
}

struct gp_error *gp_registers_parse(const struct gp_register_set *set, const char *option,
				    const char *list, bool precise, uint64_t *mask)
{
	static const char separators[] = ", \t%";

	*mask = 0;
	for (const char *at = list ? list : ""; *(at += strspn(at, separators));) {
		size_t length = strcspn(at, separators);
		g_autofree char *name = g_strndup(at, length);
		struct gp_error *error = add_register(set, name, precise, mask);

		if (error)
			return gp_error_at(error, option, list, (size_t)(at - list), length);
		at += length;
	}
	if (!*mask)
		*mask = all_of(set, precise);
	return NULL;
}

bool gp_register_describe(const char *machine, unsigned index, struct gp_register_info *info)
{
	static const char *const limits[] = {
		[GP_REGISTER_NOT_PRECISE] = "not with a precise event",
		[GP_REGISTER_NEVER] = "32-bit kernels only",
		[GP_REGISTER_OPTIONAL] = "only where the processor has it",
	};
	const struct gp_register_set *set =
		machine ? gp_registers_for(machine) : gp_registers_native();

	for (unsigned bit = 0; set && bit < set->count; bit++) {
		const struct gp_register *reg = &set->registers[bit];

		if (!reg->name || index-- > 0)
			continue;
		info->name = reg->name;
		info->alias = reg->alias;
		info->description = reg->description;
		info->limit = limits[reg->capture];
		return true;
	}
	return false;
}
