#include "symbols/pattern.h"
#include "unit.h"

#define ADD "_ZN4shop4Cart3addEPKc"
#define LAMBDA "_ZZN2ns4holdEiENKUllE0_clEl"
#define RUST_IMPL                                                                                  \
	"_ZN3app1m51_$LT$impl$u20$app..Priced$u20$for$u20$app..Cart$GT$5price17h0123456789abcdefE"
#define RUST_LEGACY "_ZN41_$LT$app..Cart$u20$as$u20$app..Priced$GT$5price17h0123456789abcdefE"

static const struct {
	const char *typed, *symbol;
	enum gp_fit fit;
	bool is_go;
} cases[] = {
	{ "parse", "parse", GP_FIT_WHOLE },
	{ "parse", "parse.constprop.0.isra.0", GP_FIT_WHOLE },
	{ "parse", "parse.lto_priv.1", GP_FIT_WHOLE },
	{ "parse.part.0", "parse.part.0", GP_FIT_WHOLE },
	{ "parse.part.0", "parse", GP_FIT_NONE },
	{ "parse", "parser", GP_FIT_NONE },
	{ "parse", "reparse", GP_FIT_NONE },
	{ ADD, ADD, GP_FIT_WHOLE },
	{ ADD, ADD ".isra.0", GP_FIT_WHOLE },
	{ "shop::Cart::add", ADD, GP_FIT_WHOLE },
	{ "::shop::Cart::add", ADD ".isra.0", GP_FIT_WHOLE },
	{ "shop::Cart::add(char const*)", ADD, GP_FIT_WHOLE },
	{ "shop::Cart::add( const char * )", ADD, GP_FIT_WHOLE },
	{ "shop::Cart::add(int)", ADD, GP_FIT_NONE },
	{ "Cart::add", ADD, GP_FIT_QUALIFIED_TAIL },
	{ "add", ADD, GP_FIT_TAIL },
	{ "::add", ADD, GP_FIT_NONE },
	{ "art::add", ADD, GP_FIT_NONE },
	{ "A::get()", "_ZNK1A3getEv", GP_FIT_WHOLE },
	{ "A::get(void) const", "_ZNK1A3getEv", GP_FIT_WHOLE },
	{ "twice", "_Z5twiceIiET_S0_", GP_FIT_WHOLE },
	{ "twice<int>", "_Z5twiceIiET_S0_", GP_FIT_WHOLE },
	{ "twice<int>(int)", "_Z5twiceIiET_S0_", GP_FIT_WHOLE },
	{ "twice<long>", "_Z5twiceIiET_S0_", GP_FIT_NONE },
	{ "std::vector::push_back", "_ZNSt6vectorIiSaIiEE9push_backERKi", GP_FIT_WHOLE },
	{ "label", "_Z5labelB5cxx11v", GP_FIT_WHOLE },
	{ "hidden", "_ZN12_GLOBAL__N_16hiddenEv", GP_FIT_WHOLE },
	{ "A::~A", "_ZN1AD2Ev", GP_FIT_WHOLE },
	{ "A", "_ZN1AD2Ev", GP_FIT_NONE },
	{ "A::operator *", "_ZN1AdeEv", GP_FIT_WHOLE },
	{ "A::operator*", "_ZN1AmLEi", GP_FIT_NONE },
	{ "A::operator<", "_ZN1AlsEi", GP_FIT_NONE },
	{ "operator new", "_Znwm", GP_FIT_WHOLE },
	{ "operator new", "_Znam", GP_FIT_NONE },
	{ "operator new[]", "_Znam", GP_FIT_WHOLE },
	{ "A::f", "_ZThn8_N1A1fEv", GP_FIT_NONE },
	{ "app::work", "_ZN3app4work17h0123456789abcdefE.llvm.123", GP_FIT_WHOLE },
	{ "app::work", "_RNvCs1234_3app4work", GP_FIT_WHOLE },
	{ "app::Cart::price", RUST_LEGACY, GP_FIT_WHOLE },
	{ "<app::Cart as app::Priced>::price", RUST_LEGACY, GP_FIT_WHOLE },
	{ "Priced::price", RUST_LEGACY, GP_FIT_QUALIFIED_TAIL },
	{ "<Cart as Priced>::price", RUST_LEGACY, GP_FIT_QUALIFIED_TAIL },
	{ "<Cart as Weighed>::price", RUST_LEGACY, GP_FIT_NONE },
	{ "<art as Priced>::price", RUST_LEGACY, GP_FIT_NONE },
	{ "app::Cart::price", RUST_IMPL, GP_FIT_WHOLE },
	{ "<Cart as app::Priced>::price", RUST_IMPL, GP_FIT_QUALIFIED_TAIL },
	{ "ns::hold::{lambda#2}", LAMBDA, GP_FIT_WHOLE },
	{ "hold(int)::{lambda(long)#2}", LAMBDA, GP_FIT_QUALIFIED_TAIL },
	{ "ns::hold::{lambda(long)#2}::operator()", LAMBDA, GP_FIT_WHOLE },
	{ "ns::hold::{lambda#1}", LAMBDA, GP_FIT_NONE },
	{ "ns::hold", LAMBDA, GP_FIT_NONE },
	{ "ns::hold::$_1", "_ZZN2ns4holdEiENK3$_1clEl", GP_FIT_WHOLE },
	{ "sweep", "sweep._omp_fn.0", GP_FIT_NONE },
	{ "sweep._omp_fn.0", "sweep._omp_fn.0", GP_FIT_WHOLE },
	{ ADD, ADD "._omp_fn.1", GP_FIT_NONE },
	{ "Cart::add", ADD ".resume", GP_FIT_NONE },
	{ "heat::relax", "__heat_MOD_relax", GP_FIT_WHOLE },
	{ "relax", "__heat_MOD_relax", GP_FIT_TAIL },
	{ "main.(*Box[...]).Put", "main.(*Box[go.shape.int_0]).Put", GP_FIT_WHOLE, true },
	{ "main.(*Box).Put", "main.(*Box[...]).Put", GP_FIT_WHOLE, true },
	{ "main.Max[...]", "main.Max[go.shape.int_0]", GP_FIT_WHOLE, true },
	{ "main.(*Cart).Add", "main.(*Cart).Add", GP_FIT_WHOLE, true },
	{ "main.Cart.Add", "main.(*Cart[go.shape.int_0]).Add", GP_FIT_WHOLE, true },
	{ "http.Get", "net/http.Get", GP_FIT_QUALIFIED_TAIL, true },
	{ "main", "main.main.func1", GP_FIT_NONE, true },
	{ "runtime.exit", "runtime.exit.abi0", GP_FIT_WHOLE, true },
};

static void names_fit_as_they_are_written(void **state)
{
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(gp_pattern) pattern = gp_pattern_new(cases[i].typed);
		g_autofree char *word = gp_symbol_last_word(cases[i].symbol, cases[i].is_go);
		enum gp_fit fit = gp_pattern_fit(pattern, cases[i].symbol, cases[i].is_go);

		if (fit && gp_pattern_last_word(pattern))
			assert_string_equal(gp_pattern_last_word(pattern), word);
		if (fit != cases[i].fit)
			fail_msg("'%s' fits %s by %d", cases[i].typed, cases[i].symbol, fit);
	}
}

static void suffixes_survive_demangling(void **state)
{
	g_autofree char *cold = gp_demangle(ADD ".cold");
	g_autofree char *stub = gp_demangle("_Znwm@plt");

	assert_string_equal(cold, "shop::Cart::add.cold");
	assert_string_equal(stub, "operator new@plt");
	assert_true(gp_symbol_is_cold("f.part.0.cold.1"));
	assert_true(gp_symbol_is_cold("f.__part.3"));
	assert_false(gp_symbol_is_cold("_ZN9app..cold4work17h0123456789abcdefE"));
}

static void unbalanced_names_are_harmless(void **state)
{
	static const char alphabet[] = "<>[]()*:. a-{#$";
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (int round = 0; round < 2000; round++) {
		g_autoptr(GString) text = g_string_new(round % 3 ? "" : "operator");
		g_autoptr(gp_pattern) pattern = NULL;

		for (int length = g_rand_int_range(random, 1, 9); length; length--)
			g_string_append_c(
				text, alphabet[g_rand_int_range(random, 0, sizeof(alphabet) - 1)]);
		pattern = gp_pattern_new(text->str);
		assert_in_range(gp_pattern_fit(pattern, text->str, round & 1), GP_FIT_NONE,
				GP_FIT_WHOLE);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_fit_as_they_are_written),
		cmocka_unit_test(suffixes_survive_demangling),
		cmocka_unit_test(unbalanced_names_are_harmless),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
