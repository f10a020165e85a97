# GPU memory, on a stand-in for NVIDIA's driver. real-card.sh runs the same programs on a real one.
subdir('stand_in')

dl = cc.find_library('dl', required: false)
gpu_dependencies = [harness_dep, base_headers]
gpu_cases = executable('cases', 'buffer.c', 'device.c', 'dmabuf.c', 'failures.c', 'in_flight.c',
  'ipc.c', 'main.c', 'resets.c', 'transfers.c',
  dependencies: gpu_dependencies,
  export_dynamic: true,
)
mirrored = ['send', 'recv', 'isend', 'isendv', 'irecv', 'irecvv', 'send_active', 'put', 'get',
  'cancel', 'poll']
gpu_conformance = executable('conformance', 'device.c', 'mirror.c', 'resets.c',
  objects: conformance.extract_all_objects(recursive: false),
  dependencies: gpu_dependencies,
  export_dynamic: true,
  link_args: '-Wl,--wrap=weft_' + ',--wrap=weft_'.join(mirrored),
)
card = shared_module('card', 'card.c',
  c_args: ['-DPACKETS_MODULE="@0@"'.format(packets.full_path()), '-UNDEBUG'],
  include_directories: public_include,
  dependencies: [base_headers, dl],
)

gpu_env = test_env + {'LD_LIBRARY_PATH': meson.current_build_dir() / 'stand_in'}
# Through resets, the cases that move much data and do not count links.
bulky = ['*every_size*', '*gather*', '*medium*', '*any_size*', '*put_is_visible*', 'early_sends*']
foreach name, how : {
  'tcp': [['unsanitized'], []],
  'plain': [['unsanitized'], ['*memory*']],
  'resets': [[], []],
  'shm': [['quick'], []],
  'card': [[], []],
  'conformance-shm': [['unsanitized'], ['--skip=*thread*', '--skip=*thousands*']],
  'conformance-tcp': [['unsanitized'], ['*descriptor*', '*computes', '*sleeping*']],
  'conformance-resets': [['unsanitized'], bulky],
}
  test('gpu-' + name, find_program('run.sh'),
    args: [meson.project_build_root(), name, how[1]],
    env: gpu_env,
    depends: [cuda_stand_in, modules,
      name.startswith('conformance') ? [gpu_conformance] : [gpu_cases, card, packets]],
    protocol: 'tap',
    suite: ['gpu'] + how[0],
    timeout: 300,
  )
endforeach

test('gpu-threads', find_program('run.sh'),
  args: [meson.project_build_root(), 'shm', '*cached', 'a_computing*', '*kernel*', 'canceling*',
    'an_exit*'],
  env: gpu_env,
  depends: [cuda_stand_in, modules, gpu_cases],
  protocol: 'tap',
  suite: ['gpu', 'threads', 'unsanitized'],
  timeout: 120,
)

test('gpu-commands', find_program('commands.sh'),
  args: meson.project_build_root(),
  env: gpu_env,
  depends: [cuda_stand_in, modules, gpu_cases, gpu_conformance, weft_command],
  protocol: 'tap',
  suite: ['gpu', 'unsanitized'],
  timeout: 120,
)

cuda_headers = '/usr/local/cuda/include'
if cc.has_header_symbol('cuda.h', 'cuMemGetHandleForAddressRange', args: '-I' + cuda_headers)
  static_library('declarations', 'declarations.c',
    c_args: ['-isystem', cuda_headers],
    dependencies: base_headers,
  )
endif
