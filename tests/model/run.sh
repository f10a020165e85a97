#!/usr/bin/env bash
# run.sh LIBRARY [SCHEDULES]: links the scenarios with relacy, and runs them. That takes C++, which
# the project's own build does without.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
program=${1%/*}/model
if ! c++ -E -x c++ -include relacy/defs.hpp /dev/null >/dev/null 2>&1; then
  echo '1..0 # SKIP relacy or a C++ compiler is missing'
  exit
fi
# relacy switches stacks with longjmp(), which _FORTIFY_SOURCE takes for a fault.
[[ $program.o -nt $here/checker.cpp && $program.o -nt $here/checker.h ]] ||
  c++ -std=c++14 -Og -w -U_FORTIFY_SOURCE -c "$here/checker.cpp" -o "$program.o"
c++ "$program.o" "$1" -o "$program" -Wl,--wrap={epoll_wait,nanosleep,recv,sched_yield,send}
exec "$program" "$here/orders" "${2:-3000}"
