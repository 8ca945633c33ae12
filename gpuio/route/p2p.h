/*
 * The p2p route: storage and GPU exchange the bytes through the vendor's driver. Whatever it cannot
 * move is handed back with the reason, or fails under TRANSFER_REQUIRE_P2P.
 */
#ifndef GPUIO_ROUTE_P2P_H
#define GPUIO_ROUTE_P2P_H

#include "gpuio/route/chunk.h"

/* 0 if this GPU and this file have a chance, or the reasons why not. */
uint64_t p2p_refusal(struct source *source);

#endif
