/* Apart from the cases, since the core's headers clash with the harness's. */
#include "defaults.h"

#include "endpoint/endpoint.h"

void shorten_default_connect_timeout(weft_endpoint *endpoint, unsigned milliseconds)
{
    endpoint->base.settings.connect_timeout = milliseconds * MILLISECOND;
}
