#include "gpuio/util/outcome.h"

#define DESCRIPTION(id, name, text) { name, text },

static const struct {
	const char *name, *text;
} descriptions[] = { OUTCOME_LIST(DESCRIPTION) };

const char *outcome_name(enum outcome outcome)
{
	return descriptions[outcome].name;
}

const char *outcome_text(enum outcome outcome)
{
	return descriptions[outcome].text;
}
