subdir('gpu')
subdir('job')

core_sources = gpu_sources + job_sources + tls_sources + files(
  'base/error.c', 'base/index.c', 'base/lock.c', 'base/pool.c', 'base/settings.c', 'base/slots.c',
  'base/launcher.c', 'base/log.c', 'base/probe.c', 'base/process.c',
  'base/text.c', 'base/timers.c', 'base/values.c', 'base/yama.c',

  'net/address.c', 'net/fingerprint.c', 'net/interfaces.c',
  'net/ip.c', 'net/lookup.c', 'net/netlink.c',
  'net/no_netlink.c',

  'security/handshake.c', 'security/identity.c',

  'link/encryption.c', 'link/frames.c', 'link/link.c', 'link/provider.c', 'link/registry.c',

  'connect/admission.c',
  'connect/advertise.c', 'connect/attempt.c', 'connect/connect_back.c', 'connect/connection.c',
  'connect/connector.c', 'connect/directory.c', 'connect/ended.c',
  'connect/eviction.c', 'connect/failover.c',
  'connect/failure.c', 'connect/gateway.c', 'connect/host.c', 'connect/listen.c', 'connect/offer.c',
  'connect/race.c', 'connect/rails.c', 'connect/renumber.c', 'connect/report.c',
  'connect/routes.c',
  'connect/selection.c', 'connect/state.c', 'connect/waves.c', 'connect/wireup.c',

  'session/copy.c', 'session/credit.c', 'session/direct.c', 'session/drain.c',
  'session/flow.c', 'session/flush.c',
  'session/inbound.c', 'session/log.c',
  'session/sessions.c', 'session/sink.c', 'session/source.c', 'session/stall.c',
  'session/staged.c', 'session/state.c',
  'session/alias.c', 'session/places.c', 'session/report.c', 'session/table.c',
  'session/transfer.c',

  'message/active.c', 'message/barrier.c', 'message/buffered.c', 'message/cancel.c',
  'message/channel.c', 'message/counts.c', 'message/merge.c', 'message/queue.c',
  'message/departure.c',
  'message/describe.c', 'message/drain.c',
  'message/dispatch.c', 'message/engine.c', 'message/incoming.c', 'message/match.c',
  'message/gpu.c', 'message/shares.c',
  'message/offload.c', 'message/op.c', 'message/peer.c', 'message/receive.c',
  'message/rendezvous.c', 'message/rma.c', 'message/send.c', 'message/target.c',

  'endpoint/arguments.c', 'endpoint/barrier.c', 'endpoint/deadline.c', 'endpoint/describe.c',
  'endpoint/endpoint.c',
  'endpoint/event_descriptor.c', 'endpoint/exit.c',
  'endpoint/fork.c', 'endpoint/hooks.c', 'endpoint/messages.c',
  'endpoint/one_sided.c', 'endpoint/peers.c', 'endpoint/poll.c', 'endpoint/progress.c',
  'endpoint/progress_thread.c', 'endpoint/wait.c', 'endpoint/wakeup.c',

  'endpoint/gpu.c',
)

core_dependencies = [
  threads,
  dependency('libnl-route-3.0', include_type: 'system'),
  libsodium,
  openssl,
  cc.find_library('dl', required: false),
]

# Vectors that are loaded right after their halves were stored stall the path of a small message.
core = static_library('core', core_sources,
  c_args: ['-DVERSION="@0@"'.format(meson.project_version()), '-fno-plt',
    '-fno-tree-slp-vectorize'],
  include_directories: public_include,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
)

# For unit tests, which reach inside.
core_dep = declare_dependency(
  link_with: [core, builtin_providers],
  include_directories: [public_include, include_directories('.')],
  dependencies: core_dependencies,
)

# Always built, for the command and the adapters. It cannot be unloaded: a name lookup may still be
# running on a thread of its own.
libweft = shared_library('weft',
  link_whole: [core, builtin_providers],
  dependencies: core_dependencies,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'weft.map', '-Wl,-z,nodelete',
    '-Wl,-Bsymbolic-functions'],
  link_depends: 'weft.map',
  version: '1.1.0', # of the interface, which has only grown since release 1.0
  soversion: '1',
  install: true,
)
weft_dep = declare_dependency(link_with: libweft, include_directories: public_include)
if get_option('default_library') != 'static'
  meson.override_dependency('weft', weft_dep, static: false)
endif

# An archive of the core's objects would hand every hidden name, such as session_open, to the
# program's linker. So they become one object of machine code, in which those names are local.
with_archive = get_option('default_library') != 'shared'
if with_archive
  lto = get_option('b_lto') ? ['-flto'] : []
  lto += gcc_lto ? ['-flto=auto', '-flinker-output=nolto-rel'] : []
  merged = custom_target(input: [core, builtin_providers], output: 'merged.o',
    command: [cc.cmd_array(), lto, '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive',
      '@INPUT@'],
  )
  archive = static_library('weft',
    custom_target(input: merged, output: 'weft.o',
      command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
    ),
    dependencies: core_dependencies,
    install: true,
  )
  meson.override_dependency('weft',
    declare_dependency(link_with: archive, include_directories: public_include),
    static: true,
  )
endif

modules = []
foreach name, module : provider_modules
  modules += shared_module('weft-' + name, module['sources'],
    include_directories: public_include,
    dependencies: module['dependencies'],
    gnu_symbol_visibility: 'hidden',
    install: true,
  )
endforeach

# The run path lets a program built against any prefix start without LD_LIBRARY_PATH.
import('pkgconfig').generate(libweft,
  name: 'weft',
  description: 'Messages and one-sided operations between processes',
  libraries: ['-Wl,-rpath,${libdir}'],
  libraries_private: with_archive ? core_dependencies : [],
)
