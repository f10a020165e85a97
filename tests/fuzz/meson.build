# Each target replays its corpus as a test. `./dev fuzz` runs them under libFuzzer.
fuzzing = get_option('fuzzing')
foreach name : ['address', 'frames', 'handshake', 'settings']
  target = executable('fuzz-' + name, name + '.c', fuzzing ? [] : 'replay.c',
    dependencies: core_dep,
    link_args: fuzzing ? ['-fsanitize=fuzzer'] : [],
  )
  if not fuzzing
    test(name, target,
      args: meson.current_source_dir() / 'corpus' / name / '*',
      protocol: 'tap',
      suite: ['fuzz', 'quick'],
    )
  endif
endforeach
