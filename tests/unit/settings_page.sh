#!/usr/bin/env bash
# settings_page.sh WEFT PAGE: the page lists exactly the library's settings, defaults and help.
set -euo pipefail

library=$("$1" info --settings | tr -d '` ')
page=$(tr -d '` ' <"$2" | sed -n 's/^|\([a-z][a-z0-9_]*\)|\([^|]*\)|\(.*\)|$/\1\t\2\t\3/p')

echo 1..1
if [[ $library && $library == "$page" ]]; then
    echo "ok 1 - the_page_lists_every_setting_with_its_default_and_help"
else
    echo "not ok 1 - the_page_lists_every_setting_with_its_default_and_help"
    diff <(echo "$library") <(echo "$page") | sed 's/^/# /'
fi
