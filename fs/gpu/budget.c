#include "fs/gpu/budget.h"

#include <utlist.h>

#include "fs/gpu/engine.h"

static void configured(struct call *call)
{
	struct engine *engine = call->owner;

	gpu_lock();
	engine->configuring = false;
	engine->pin_granted = call->request.configure.pin_budget;
	budget_share_out();
	gpu_unlock();
	call_finish(call);
}

static void configure(struct engine *engine, uint64_t pin_budget)
{
	struct call *call = call_create(configured);

	if (!call)
		return;
	call->owner = engine;
	call->request.type = REQUEST_CONFIGURE;
	call->request.configure = (struct request_configure){
		.pin = gpu.options.pin,
		.pin_budget = pin_budget,
		.pin_limit = pin_budget,
		.resident_budget = gpu.options.resident_budget,
		.resident_idle_ms = gpu.options.resident_idle_ms,
		.deadline_ms = gpu.options.engine_deadline_ms,
	};
	engine->pin_granted = MAX(engine->pin_granted, pin_budget);
	engine->configured = engine->configuring = true;
	engine_submit(engine, call);
}

/* An engine gets more only once the others have confirmed that they make do with less. */
void budget_share_out(void)
{
	uint64_t spare = gpu.options.pin_budget;
	struct engine *engine;
	unsigned count = 0;

	DL_FOREACH(engines, engine) {
		spare -= engine->pin_granted;
		count += !engine->leaving;
	}
	DL_FOREACH(engines, engine) {
		uint64_t share, before = engine->pin_granted;

		if (engine->leaving || engine->configuring)
			continue;
		share = MIN(gpu.options.pin_budget / MAX(count, 1), before + spare);
		if (share != before || !engine->configured)
			configure(engine, share);
		spare -= engine->pin_granted - before;
	}
}
