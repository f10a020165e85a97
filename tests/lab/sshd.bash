# shellcheck shell=bash
# The real ssh and sshd inside a lab, for tests that use tests/network/harness.bash.

# prepare_ssh CONFIGURATION: makes a key, and the file for `ssh -F "$TMPDIR/ssh"`.
prepare_ssh() {
  [[ -x /usr/sbin/sshd ]] || skip "sshd is not installed"
  mkdir -p /run/sshd
  ssh-keygen -q -t ed25519 -N '' -f "$TMPDIR/key"
  cat >"$TMPDIR/ssh" <<END
$1
Host *
  IdentityFile $TMPDIR/key
  BatchMode yes
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel error
  ExitOnForwardFailure yes
END
}

# start_sshd HOST ADDRESS. With another HOME, its shells read none of the user's start-up files.
start_sshd() {
  local on=(netlab-on "$1")
  [[ $1 != head ]] || on=()
  "${on[@]}" /usr/sbin/sshd -De -f /dev/null -h "$TMPDIR/key" -o "ListenAddress=$2" -o PidFile=none \
    -o "AuthorizedKeysFile=$TMPDIR/key.pub" -o StrictModes=no -o UsePAM=yes -o "SetEnv=HOME=$TMPDIR" \
    2>"$TMPDIR/sshd-$1" &
  await grep -qs 'Server listening' "$TMPDIR/sshd-$1"
}
