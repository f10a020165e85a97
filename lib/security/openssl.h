/* The process's one OpenSSL context, for tls.c and record.c. It is private, so that neither the
 * program's use of OpenSSL nor openssl.cnf changes what weft speaks. */
#pragma once

#include <openssl/types.h>

/* NULL if OpenSSL cannot start. */
OSSL_LIB_CTX *openssl_library(void);
