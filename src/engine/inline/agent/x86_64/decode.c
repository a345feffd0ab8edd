#include "decode.h"

/*
 * What follows each opcode:
 *
 *	.  nothing	 m  ModRM		  b  8 bits	   z  16 or 32 bits
 *	w  16 bits	 B  ModRM and 8 bits	  e  24 bits	   v  16, 32 or 64 bits
 *	a  an address	 Z  ModRM and 16 or 32	  d  32 bits	   x  it is not translated
 */
static const char one_byte_forms[] = "mmmmbzxxmmmmbzxx"
				     "mmmmbzxxmmmmbzxx"
				     "mmmmbzxxmmmmbzxx"
				     "mmmmbzxxmmmmbzxx"
				     "xxxxxxxxxxxxxxxx"
				     "................"
				     "xxxmxxxxzZbB...."
				     "bbbbbbbbbbbbbbbb"
				     "BZxBmmmmmmmmmmmm"
				     "..........x....."
				     "aaaa....bz......"
				     "bbbbbbbbvvvvvvvv"
				     "BBw.xxBZe.xx.xxx"
				     "mmmmxxx.mmmmmmmm"
				     "bbbbbbbbddxb...."
				     "x.xx..mm......mm";
static const char two_byte_forms[] = "mmmmx.....x.xm.B"
				     "mmmmmmmmmmmmmmmm"
				     "xxxxxxxxmmmmmmmm"
				     "....xxx.xxxxxxxx"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "BBBBmmm.xxxxmmmm"
				     "dddddddddddddddd"
				     "mmmmmmmmmmmmmmmm"
				     "...mBmxx...mBmmm"
				     "mmmmmmmmmmBmmmmm"
				     "mmBmBBBm........"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm";

enum map {
	ONE_BYTE,
	TWO_BYTES,
	OTHER_MAP
};

/* The bytes are read from the instruction's own copy, which ends in a zero. */
struct cursor {
	struct instruction *instruction;
	unsigned at;
	bool short_operand;
	enum map map;
};

static uint8_t peek(const struct cursor *cursor)
{
	return cursor->instruction
		->bytes[cursor->at < LONGEST_INSTRUCTION ? cursor->at : LONGEST_INSTRUCTION];
}

static uint8_t take(struct cursor *cursor)
{
	uint8_t byte = peek(cursor);

	cursor->at++;
	return byte;
}

static int32_t take_number(struct cursor *cursor, unsigned size)
{
	uint64_t value = 0;

	for (unsigned i = 0; i < size; i++)
		value |= (uint64_t)take(cursor) << 8 * i;
	return size == 1 ? (int8_t)value : (int32_t)value;
}

static void take_prefixes(struct cursor *cursor)
{
	struct instruction *out = cursor->instruction;

	for (;; cursor->at++) {
		uint8_t byte = peek(cursor);

		if (byte == 0x66)
			cursor->short_operand = true;
		else if (byte == 0x67)
			out->short_address = true;
		else if (byte == 0x64 || byte == 0x65)
			out->segment = byte;
		else if (byte >> 4 != 4 && byte != 0xf0 && byte != 0xf2 && byte != 0xf3 &&
			 (byte & 0xe7) != 0x26)
			break;
		/* REX counts only as the last of them. */
		out->rex = byte >> 4 == 4 ? byte : 0;
		out->rex_at = cursor->at;
	}
	cursor->short_operand &= !(out->rex & 8);
}

static char take_vector_opcode(struct cursor *cursor, uint8_t prefix)
{
	struct instruction *out = cursor->instruction;
	unsigned map = 1;

	if (prefix != 0xc5) {
		out->vex_b_at = cursor->at;
		map = take(cursor) & (prefix == 0x62 ? 0xf : 0x1f);
	}
	out->vex_register = ~take(cursor) >> 3 & 7;
	cursor->at += prefix == 0x62;
	out->opcode = take(cursor);
	cursor->map = OTHER_MAP;
	if (map == 1 && out->opcode == 0x77)
		return '.';
	if (map == 3 || (map == 1 && two_byte_forms[out->opcode] == 'B'))
		return 'B';
	return map == 1 || map == 2 || (prefix == 0x62 && (map == 5 || map == 6)) ? 'm' : 'x';
}

/* Returns its form. */
static char take_opcode(struct cursor *cursor)
{
	struct instruction *out = cursor->instruction;
	uint8_t byte = out->opcode = take(cursor);

	if (byte == 0xc4 || byte == 0xc5 || byte == 0x62)
		return take_vector_opcode(cursor, byte);
	if (byte != 0x0f)
		return one_byte_forms[byte];
	byte = out->opcode = take(cursor);
	cursor->map = TWO_BYTES;
	if (byte != 0x38 && byte != 0x3a)
		return two_byte_forms[byte];
	cursor->map = OTHER_MAP;
	out->opcode = take(cursor);
	return byte == 0x38 ? 'm' : 'B';
}

static uint8_t take_modrm(struct cursor *cursor)
{
	struct instruction *out = cursor->instruction;
	unsigned modrm, mode, base;

	out->modrm_at = cursor->at;
	modrm = take(cursor);
	mode = modrm >> 6;
	if (mode == 3)
		return modrm;
	out->is_relative = (modrm & 0xc7) == 5;
	base = (modrm & 7) == 4 ? take(cursor) & 7 : modrm & 7;
	out->operand = take_number(cursor, mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
	return modrm;
}

static unsigned immediate_bytes(const struct cursor *cursor, char form)
{
	unsigned word = cursor->short_operand ? 2 : 4;

	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'd':
		return 4;
	case 'z':
	case 'Z':
		return word;
	case 'v':
		return cursor->instruction->rex & 8 ? 8 : word;
	case 'a':
		return cursor->instruction->short_address ? 4 : 8;
	default:
		return 0;
	}
}

static enum flow flow_of(enum map map, uint8_t opcode, unsigned extension)
{
	if (map == TWO_BYTES)
		return opcode == 5 ? FLOW_SYSTEM_CALL : opcode >> 4 == 8 ? FLOW_BRANCH : FLOW_ON;
	if (map != ONE_BYTE)
		return FLOW_ON;
	if (opcode >> 4 == 7)
		return FLOW_BRANCH;
	if ((opcode & 0xfc) == 0xe0)
		return FLOW_LOOP;
	if (opcode == 0xe9 || opcode == 0xeb)
		return FLOW_JUMP;
	if (opcode == 0xc2 || opcode == 0xc3)
		return FLOW_RETURN;
	if (opcode == 0xff && (extension == 2 || extension == 4))
		return extension == 2 ? FLOW_CALL_INDIRECT : FLOW_JUMP_INDIRECT;
	return opcode == 0xe8 ? FLOW_CALL : FLOW_ON;
}

/* add, or, and, sub, xor, cmp and test. Operations 2 and 3 are adc and sbb. */
static bool sets_flags(uint8_t opcode, unsigned extension)
{
	if (opcode < 0x40)
		return opcode >> 4 != 1;
	if ((opcode & 0xfc) == 0x80)
		return extension >> 1 != 1;
	return (opcode & 0xfe) == 0x84 || (opcode & 0xfe) == 0xa8;
}

/* The jumps aside: adc, sbb, rcl, rcr, pushf, lahf, cmc, fcmov, cmov, setcc, adcx and adox. */
static bool reads_flags(enum map map, uint8_t opcode, unsigned extension)
{
	if (map == TWO_BYTES)
		return opcode >> 4 == 4 || opcode >> 4 == 9;
	if (map != ONE_BYTE)
		return opcode == 0xf6;
	if ((opcode & 0xfc) == 0x80 || (opcode & 0xfe) == 0xc0 || (opcode & 0xfc) == 0xd0)
		return extension >> 1 == 1;
	return opcode >> 4 == 1 || opcode == 0x9c || opcode == 0x9f || opcode == 0xf5 ||
	       (opcode & 0xfe) == 0xda;
}

/* Far calls and jumps, AMD's XOP prefix, and xbegin. */
static bool is_left_alone(uint8_t opcode, uint8_t modrm)
{
	unsigned extension = modrm >> 3 & 7;

	return (opcode == 0xff && (extension == 3 || extension == 5)) ||
	       (opcode == 0x8f && extension) || (opcode == 0xc7 && modrm == 0xf8);
}

bool decode(const uint8_t *code, uint64_t size, struct instruction *out)
{
	struct cursor cursor = { out };
	unsigned modrm = 0, extension;
	int32_t immediate;
	char form;

	*out = (struct instruction){ 0 };
	size = size < LONGEST_INSTRUCTION ? size : LONGEST_INSTRUCTION;
	for (unsigned i = 0; i < size; i++)
		out->bytes[i] = ((const volatile uint8_t *)code)[i];
	take_prefixes(&cursor);
	form = take_opcode(&cursor);
	if (form == 'm' || form == 'B' || form == 'Z')
		modrm = take_modrm(&cursor);
	extension = modrm >> 3 & 7;
	if (form == 'x' || (cursor.map == ONE_BYTE && is_left_alone(out->opcode, modrm)))
		return false;
	if (cursor.map == ONE_BYTE && (out->opcode & 0xfe) == 0xf6 && extension < 2)
		form = out->opcode & 1 ? 'Z' : 'B'; /* test */
	immediate = take_number(&cursor, immediate_bytes(&cursor, form));
	if (!out->modrm_at)
		out->operand = immediate;
	out->length = cursor.at;
	out->flow = flow_of(cursor.map, out->opcode, extension);
	out->sets_flags = cursor.map == ONE_BYTE && sets_flags(out->opcode, extension);
	out->reads_flags = reads_flags(cursor.map, out->opcode, extension);
	out->is_lea = cursor.map == ONE_BYTE && out->opcode == 0x8d;
	return cursor.at <= size && !(out->is_relative && out->short_address) &&
	       !(out->flow != FLOW_ON && cursor.short_operand);
}
