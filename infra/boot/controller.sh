# Makes the Slurm controller, or its backup. It runs at each boot, and may be run again at any time.

disk=/var/lib/tidegate-disk # all that outlives this VM

# It is formatted only if it is proved blank: blkid's status 2 means that it found no signature at all.
mount_disk() {
  local device=/dev/disk/by-id/google-$1 status=0
  begin "mounting the disk $1 at $2"
  retry test -b "$device"
  blkid --probe "$device" >/dev/null || status=$?
  case $status in
    0) ;;
    2) mkfs.ext4 -q -m 0 "$device" ;;
    *) fail "it cannot be read" ;;
  esac
  mkdir -p "$2"
  mountpoint -q "$2" || mount "$device" "$2"
  resize2fs "$device" >/dev/null 2>&1 || say "WARNING: its filesystem could not be grown"
}

bind() {
  mkdir -p "$1" "$2"
  mountpoint -q "$2" || mount --bind "$1" "$2"
}

# With a backup it is on NFS 4, whose locks are freed when their holder dies, and nothing in it is cached.
mount_state() {
  local shared
  shared=$(setting shared-state)
  state=$(setting state-dir)
  mount_disk state "$disk"
  if [ -z "$shared" ]; then
    bind "$disk/state" "$state"
  else
    begin "mounting $shared at $state"
    mkdir -p "$state"
    mountpoint -q "$state" || retry timeout 120 mount -t nfs -o vers=4.1,hard,noac,lookupcache=none "$shared" "$state"
    if is_primary && [ ! -e "$state/munge.key" ] && [ -e "$disk/state/munge.key" ]; then move_state; fi
  fi
  install -d -o slurm -g slurm -m 0755 "$state"
  install -d -o slurm -g slurm -m 0700 "$state/slurmctld"
}

# For a cluster that gains a backup. The key goes last, since the backup waits for it.
move_state() {
  begin "copying the state to the share"
  systemctl stop tidegate-reload tidegate-agent tidegate-slurmctld 2>/dev/null || true
  [ "$(stat -c %d "$state")" != "$(stat -c %d "$disk")" ] || fail "restart this VM, so that the state can move"
  tar -C "$disk/state" --exclude ./munge.key -cf - . | tar -C "$state" -xf -
  cp -p "$disk/state/munge.key" "$state"
}

is_primary() { [ "$(hostname -s)" = "$controller" ]; }

patiently() { pauses=$(printf '3 %.0s' {1..600}) retry "$@"; }

take_key() {
  begin "taking the Slurm key"
  if is_primary && [ ! -e "$state/munge.key" ]; then
    (umask 077 && head -c 1024 /dev/urandom >"$state/munge.key.new")
    mv "$state/munge.key.new" "$state/munge.key"
  fi
  patiently test -e "$state/munge.key"
  install -m 0400 "$state/munge.key" /etc/munge/munge.key
  munge_uid=$(id -u munge)
}

mount_served() {
  local served name path
  served=$(setting served)
  while read -r -u 3 name path && [ -n "$name" ]; do
    mount_disk "fs-$name" "/srv/tidegate/$name"
    bind "/srv/tidegate/$name" "$path"
  done 3<<<"$served"
}

install_tidegate() {
  local object folder=/opt/tidegate/source
  object=$(setting source)
  begin "installing Tidegate"
  download "$object" "$work/tidegate.zip"
  rm -rf "$folder"
  python3 -m zipfile -e "$work/tidegate.zip" "$folder"
  install_python_packages "$folder/infra/build-requirements.txt"
  for site in /opt/tidegate/venv/lib/python*/site-packages; do echo "$folder" >"$site/tidegate.pth"; done
  python3 -m compileall -q "$folder" # or each hook would
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nexport TIDEGATE_CONFIG="${TIDEGATE_CONFIG:-$(cat /etc/tidegate/config-url)}"\n%s\n' \
    'exec /opt/tidegate/venv/bin/python -P -m tidegate "$@"' >/usr/local/bin/tidegate
  chmod 0755 /usr/local/bin/tidegate
  mkdir -p /etc/tidegate
  setting config >/etc/tidegate/config-url
}

configure() {
  local secret
  secret=$(setting secret)
  begin "writing Slurm's files"
  systemctl stop tidegate-reload 2>/dev/null || true
  : >"$work/secret"
  [ -z "$secret" ] ||
    retry ask_google --output "$work/secret" "${TIDEGATE_SECRETS_ENDPOINT:-https://secretmanager.googleapis.com}/v1/$secret/versions/latest:access"
  retry tidegate controller configure --lookup --secret "$work/secret"
  rm "$work/secret"
  install -d -o slurm -g slurm /var/log/slurm
}

start_exports() {
  begin "starting the NFS server"
  systemctl disable --quiet nfs-server # at the next boot, it must wait for the disks too
  systemctl start nfs-server
  exportfs -ra
}

# It takes no connection from the network, and slurmdbd is known by its uid, so there is no password.
start_mariadb() {
  begin "starting MariaDB"
  systemctl stop tidegate-slurmdbd 2>/dev/null || true # its unit holds on to MariaDB's
  install -d -o mysql -g mysql "$disk/mariadb" /run/mysqld
  chown -R mysql: "$disk/mariadb" # a new VM may have given it another uid
  [ -d "$disk/mariadb/mysql" ] || mariadb-install-db --user=mysql --datadir="$disk/mariadb" --skip-test-db >/dev/null
  daemon mariadb mysql -p "RequiresMountsFor=$disk" "$(command -v mariadbd)" --datadir="$disk/mariadb" --skip-networking \
    --innodb-buffer-pool-size=1G --innodb-log-file-size=64M --innodb-lock-wait-timeout=900
  retry mariadb --execute 'SELECT @@datadir' >"$work/datadir"
  grep -qF "$disk/mariadb" "$work/datadir" || fail "another MariaDB is running, whose data would not outlive this VM"
  mariadb --execute \
    'CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED VIA unix_socket; GRANT ALL ON slurm_acct_db.* TO slurm@localhost'
}

start_accounting() {
  [ -n "$database" ] && is_primary || return 0
  [ "$database" != mariadb ] || start_mariadb
  begin "starting slurmdbd"
  daemon slurmdbd slurm -p RuntimeDirectory=slurmdbd -p After=tidegate-mariadb.service "$(command -v slurmdbd)" -D
  retry timeout 60 sacctmgr --noheader list cluster >/dev/null
}

# While slurmdbd is down, a backup can take over only if it started with the cluster's id, and finds the accounts
# saved. A new primary saves those only after five minutes, or when it stops.
has_saved() { [ -s "$state/slurmctld/clustername" ] && [[ -z $database || -s $state/slurmctld/assoc_mgr_state ]]; }

start_slurm() {
  local mounted=(-p "RequiresMountsFor=$state" -p After=munge.service)
  if ! is_primary; then
    begin "waiting for the primary's first start"
    patiently has_saved
  fi
  begin "starting slurmctld and the agent"
  daemon slurmctld slurm "${mounted[@]}" -p RuntimeDirectory=slurmctld -p TasksMax=infinity "$(command -v slurmctld)" -D
  if [ "${#controllers[@]}" != 1 ] && ! has_saved; then
    retry timeout 60 sinfo >/dev/null
    systemctl restart tidegate-slurmctld
  fi
  daemon agent slurm "${mounted[@]}" -p EnvironmentFile=/etc/tidegate/agent.env -p NoNewPrivileges=yes \
    /usr/local/bin/tidegate agent --standby
  daemon reload root "${mounted[@]}" -p EnvironmentFile=/etc/tidegate/agent.env \
    /usr/local/bin/tidegate controller reload --lookup --state-dir "$state" --unit tidegate-slurmctld
}

# Both listen on loopback only, and are reached through SSH.
start_observability() {
  local wanted
  wanted=$(setting observability)
  [ -n "$wanted" ] || return 0
  provide prometheus prometheus
  begin "starting Prometheus"
  disable_units prometheus
  mkdir -p "$disk/prometheus" && chown -R prometheus: "$disk/prometheus"
  daemon prometheus prometheus -p "RequiresMountsFor=$disk" "$(command -v prometheus)" \
    --config.file=/etc/tidegate/prometheus.yml --storage.tsdb.path="$disk/prometheus" \
    --storage.tsdb.retention.size=10GB --web.listen-address=127.0.0.1:9090
  begin "starting Grafana"
  provide_grafana
  disable_units grafana-server
  mkdir -p "$disk/grafana"
  [ -s "$disk/grafana/admin-password" ] || (umask 077 && head -c 24 /dev/urandom | base64 >"$disk/grafana/admin-password")
  chown -R grafana: "$disk/grafana" && chmod 0700 "$disk/grafana"
  daemon grafana grafana -p "RequiresMountsFor=$disk" /usr/share/grafana/bin/grafana server \
    --homepath /usr/share/grafana --config /etc/tidegate/grafana.ini
}

main() {
  start_boot
  find_controllers
  learn_hosts
  admit_users
  database=$(setting database)
  provide slurmctld slurmctld sinfo slurm-client munged munge exportfs nfs-kernel-server sudo sudo python3 python3
  [ -z "$database" ] || provide slurmdbd slurmdbd
  [ "$database" != mariadb ] || provide mariadbd mariadb-server
  disable_units slurmctld slurmdbd mariadb.socket mariadb-extra.socket mariadb # an image's first boot may enable them
  check_version slurmctld
  install_extra_packages
  mount_state
  mount_served
  take_key
  start_munge
  install_tidegate
  configure
  start_exports
  mount_storage
  add_users
  run_startup_scripts
  start_accounting
  start_slurm
  start_observability
  say "done"
}

main
