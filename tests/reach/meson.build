# Peers that cannot simply be dialled: advertised addresses, dialling back and the gateway.
caller = executable('caller', 'caller.c', link_with: network_rank, dependencies: weft_dep)

foreach name : ['advertise', 'dial_back', 'relay', 'tunnels']
  test(name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: [caller, network_programs, weft_command],
    protocol: 'tap',
    suite: 'reach',
    timeout: 300,
  )
endforeach
