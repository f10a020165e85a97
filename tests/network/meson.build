# Tests in sealed networks of several hosts. Each case is skipped where it cannot make its lab.
network_rank = static_library('rank', 'rank.c', dependencies: weft_dep)
network_programs = [
  executable('exchange', 'exchange.c', link_with: network_rank, dependencies: weft_dep),
  executable('crowd', 'crowd.c', link_with: network_rank, dependencies: weft_dep),
  executable('without_family', 'without_family.c'),
]

foreach name, suites : {
  'scenarios': ['quick', 'unsanitized'],
  'failures': [],
  'interfaces': [],
  'selection': ['unsanitized'],
  'addresses': [],
  'names': [],
  'recovery': [],
}
  test(name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: [network_programs, weft_command],
    priority: name == 'recovery' ? 1 : 0,
    protocol: 'tap',
    suite: ['network'] + suites,
    timeout: 300,
  )
endforeach
