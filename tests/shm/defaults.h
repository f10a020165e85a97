/* Shortens a default that no test could wait for. The setting still counts as unset. */
#pragma once

#include <weft.h>

void shorten_default_connect_timeout(weft_endpoint *endpoint, unsigned milliseconds);
