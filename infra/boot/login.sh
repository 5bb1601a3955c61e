# Makes a login node. It runs at each boot, and may be run again at any time.

# Slurm's commands fetch their config from the controller, so no copy here can go stale.
point_at_controller() {
  begin "pointing Slurm's commands at $conf_server"
  touch "$root/etc/environment"
  sed -i '/^SLURM_CONF_SERVER=/d' "$root/etc/environment"
  echo "SLURM_CONF_SERVER=$conf_server" >>"$root/etc/environment"
}

main() {
  start_boot
  find_controllers
  learn_hosts
  admit_users
  provide sinfo slurm-client munged munge mount.nfs nfs-common sudo sudo
  install_extra_packages
  # A new cluster's controller is still installing.
  pauses="$pauses $(printf '30 %.0s' {1..60})"
  point_at_controller
  fetch_key
  start_munge
  meet_controller
  mount_storage
  add_users
  run_startup_scripts
  say "done"
}

main
