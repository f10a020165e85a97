# Tests that need no peer.

test('settings_page', find_program('settings_page.sh'),
  args: [weft_command, files('../../docs/settings.md')],
  protocol: 'tap',
  suite: 'unit',
)
