subdir('job')

core_sources = job_sources + files(
  'base/error.c', 'base/index.c', 'base/lock.c', 'base/pool.c', 'base/settings.c', 'base/slots.c',
  'base/launcher.c', 'base/text.c', 'base/values.c',

  'path/address.c', 'path/admission.c', 'path/contact.c', 'path/dial.c', 'path/dial_report.c',
  'path/handshake.c', 'path/identity.c', 'path/interfaces.c', 'path/ip.c', 'path/link.c',
  'path/listen.c', 'path/lookup.c', 'path/netlink.c', 'path/path.c', 'path/plan.c',
  'path/providers.c', 'path/budget.c', 'path/carrier.c', 'path/catalogue.c', 'path/choice.c',
  'path/offer.c', 'path/attempt.c', 'path/verdict.c', 'path/advertise.c', 'path/gateway.c',
  'path/dial_back.c',

  'session/bulk.c', 'session/copy.c', 'session/credit.c', 'session/inbound.c', 'session/lane.c',
  'session/outbound.c', 'session/session.c',

  'message/active.c', 'message/arrival.c', 'message/engine.c', 'message/match.c', 'message/op.c',
  'message/peer.c', 'message/receive.c', 'message/request.c', 'message/send.c',
  'message/direct.c', 'message/target.c', 'message/transfer.c',

  'endpoint/arguments.c', 'endpoint/beacon.c', 'endpoint/describe.c', 'endpoint/endpoint.c',
  'endpoint/keeper.c', 'endpoint/publish.c', 'endpoint/messages.c', 'endpoint/one_sided.c',
  'endpoint/peers.c', 'endpoint/poll.c', 'endpoint/wait.c',
)

core_dependencies = [
  threads,
  libevent,
  dependency('libnl-route-3.0', include_type: 'system'),
  libsodium,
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

# It cannot be unloaded: a name lookup may still be running on a thread of its own.
libweft = library('weft',
  link_whole: [core, builtin_providers],
  dependencies: core_dependencies,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'weft.map', '-Wl,-z,nodelete',
    '-Wl,-Bsymbolic-functions'],
  link_depends: 'weft.map',
  version: meson.project_version(),
  soversion: '1',
  install: true,
)
weft_dep = declare_dependency(link_with: libweft, include_directories: public_include)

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
)
