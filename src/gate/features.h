/*
 * What a plan can ask of an engine. Each option of a gate names the feature that it needs, in the
 * option table, and each engine lists those that it has. gp_engine_check() refuses the rest, so no
 * engine can ignore an option.
 */
#pragma once

enum gp_feature {
	GP_FEATURE_NONE = 0,		      /* of an option that is applied outside the engines */
	GP_FEATURE_SELECTION = 1 << 0,	      /* all of gate/selection.h */
	GP_FEATURE_VALUES = 1 << 1,	      /* --if, --show, and --by a value */
	GP_FEATURE_GUARDS = 1 << 2,	      /* 'A > B' and --not-in */
	GP_FEATURE_SCOPES = 1 << 3,	      /* a --scope that is wider than a thread */
	GP_FEATURE_CONTEXTS = 1 << 4,	      /* --context, and --by context or irq */
	GP_FEATURE_HOOKS = 1 << 5,	      /* points that are not in a program's code */
	GP_FEATURE_BY_TASK = 1 << 6,	      /* --by thread or process */
	GP_FEATURE_BY_CPU = 1 << 7,	      /* --by cpu, core or socket */
	GP_FEATURE_BY_CALLER = 1 << 8,	      /* --by caller */
	GP_FEATURE_SINGLE_SPANS = 1 << 9,     /* --spans, --top and record: see struct gp_sink */
	GP_FEATURE_FLOAT_REGISTERS = 1 << 20, /* a value is in one */
};
