# shellcheck shell=bash disable=SC2154 # scripts/guest sets $work and $project.
# Boots a guest, watches over it, and judges its kernel's log.

timeout=${ROOTWARD_GUEST_TIMEOUT:-1200}
silence=${ROOTWARD_GUEST_SILENCE:-90}
splat='\b(BUG|WARNING|Oops|Kernel panic|UBSAN)\b|INFO: (task .* blocked|rcu_.* stall|trying to)'
splat+='|LOCKUP|Out of memory: Killed'

is_crowded() {
    ((${ROOTWARD_GUEST_CPUS:-2} > 4 * $(nproc)))
}

! is_crowded || silence=${ROOTWARD_GUEST_SILENCE:-600}

# find_emulator: sets `qemu` to the command for a machine with no devices yet.
find_emulator() {
    fetch_emulator >"$work/emulator"
    mapfile -t qemu <"$work/emulator"
    qemu+=("${machine_options[@]}" -smp "${ROOTWARD_GUEST_CPUS:-2}" -m "${ROOTWARD_GUEST_MEMORY:-2048}"
        -nodefaults -nic none -display none -no-reboot)
    # The clock then counts instructions.
    [[ -z ${ROOTWARD_GUEST_COUNTED:-} ]] || qemu+=(-smp 1 -icount shift=0)
    # With far more CPUs than the host has, they must take turns, and time must pass as they run.
    ! is_crowded || qemu+=(-icount shift=2)
}

# accelerator IMAGE: kvm or tcg. Inside some virtual machines KVM opens and then runs nothing, so
# it must boot a kernel as far as its panic for want of a disk. The answer lasts until a reboot.
accelerator() {
    local answer
    answer=$cache/accelerator-$(</proc/sys/kernel/random/boot_id)
    if [[ $arch != "$(uname -m)" || -n ${ROOTWARD_GUEST_COUNTED:-} || ! -r /dev/kvm || ! -w /dev/kvm ]] ||
        is_crowded; then
        echo tcg
        return
    fi
    if [[ ! -s $answer ]]; then
        rm -f "$cache"/accelerator-*
        timeout --foreground --kill-after=1 5 "${qemu[@]}" -accel kvm -kernel "$1" \
            -append "console=ttyS0 console=ttyAMA0 quiet panic=-1" -serial "file:$work/probe" &>/dev/null || true
        if grep -qs 'Unable to mount root' "$work/probe"; then echo kvm; else echo tcg; fi >"$answer"
    fi
    cat "$answer"
}

# make_initramfs KERNEL: one that loads the root disk's drivers, and goes on to the disk's /init.
make_initramfs() (
    rm -rf "$work/initramfs"
    mkdir -p "$work"/initramfs/{dev,disk}
    cd "$work/initramfs" || exit
    cp -R "$work/root/bin/busybox" "$1/boot-modules" .
    cat >init <<'INIT'
#!/busybox sh
/busybox mount -t devtmpfs devtmpfs /dev
# A driver for an instruction that the CPU lacks does not load, and another stands in.
/busybox find /boot-modules -type f | /busybox sort | /busybox xargs -rn1 /busybox insmod
until [ -e /dev/nvme0n1 ]; do /busybox usleep 10000; done
/busybox mount -t ext4 -o noinit_itable /dev/nvme0n1 /disk
/busybox mount --move /dev /disk/dev
exec /busybox switch_root /disk /init
INIT
    chmod +x init
    find . | /bin/busybox cpio -o -H newc >"$work/initramfs.cpio" 2>/dev/null
)

# watch_over: speaks to QEMU's monitor. The guest's pulse is on its status port. If that stops, an
# NMI makes its kernel print where each CPU is, and panic.
watch_over() {
    local heard=$SECONDS pulse last=
    while [[ ! -e $work/ended ]]; do
        sleep 0.25
        pulse=$(stat -c %s "$work/status" 2>/dev/null || true)
        if [[ $pulse != "$last" ]]; then
            heard=$SECONDS last=$pulse
        elif ((SECONDS - heard > silence)); then
            [[ ! -e $work/silent ]] || { echo quit && return; }
            touch "$work/silent"
            printf '%s\n' 'info registers -a' nmi
            heard=$SECONDS
        fi
    done
}

# fail_guest KERNEL WHAT: keeps its console, and the CPUs' registers if they were asked for.
fail_guest() {
    local kept
    kept=$project/target/guest-consoles/$1-$(date +%Y%m%dT%H%M%S).log
    mkdir -p "${kept%/*}"
    cat "$work/console" "$work/monitor" >"$kept"
    die "kernel $1 $2; its console is in $kept"
}

# boot KERNEL OPTIONS: runs /command of $work/root on a fresh disk, and returns its status.
boot() {
    local kernel=$cache/kernels/$1 ended=0 megabytes status
    rm -rf "$work/root/usr/lib/modules" "$work"/{disk,console,status,ended,silent}
    cp -R "$kernel/modules" "$work/root/usr/lib/modules" || die "cannot copy the modules"
    megabytes=$(du -sm --apparent-size "$work/root" | cut -f1)
    mke2fs -q -t ext4 -O ^has_journal -d "$work/root" "$work/disk" "$((megabytes + 2048))M" \
        >/dev/null || die "cannot make the disk image"
    make_initramfs "$kernel" || die "cannot make the initramfs"

    accelerator "$kernel/vmlinuz" >"$work/accelerator"
    local options=$boot_options
    [[ $1 != newest ]] || options=$newest_boot_options
    options="console=ttyS0 loglevel=5 panic=-1 mitigations=off $options $2"
    # QEMU opens its ports by name, which would truncate our output if that were a file.
    {
        watch_over | {
            trap 'touch "$work/ended"' EXIT
            timeout --foreground --kill-after=5 "$timeout" "${qemu[@]}" \
                -accel "$(<"$work/accelerator")" -kernel "$kernel/vmlinuz" -append "$options" \
                -initrd "$work/initramfs.cpio" \
                -drive "file=$work/disk,format=raw,if=none,id=disk,cache=unsafe" \
                -device nvme,drive=disk,serial=root -monitor stdio \
                -chardev "file,id=console,path=$work/console" -chardev file,id=out,path=/dev/fd/3 \
                -chardev file,id=errors,path=/dev/fd/4 -chardev "file,id=status,path=$work/status" \
                "${port_options[@]}" 4>&1 >"$work/monitor"
        } | cat >&2
    } 3>&1 | cat || ended=$?

    if grep -E -m3 -B3 -A60 "$splat" "$work/console" >&2 || [[ -e $work/silent ]]; then
        [[ ! -e $work/silent ]] || fail_guest "$1" "was silent for $silence s, and got an NMI"
        fail_guest "$1" "logged a fault"
    fi
    status=$(tr -d . <"$work/status")
    if ((ended != 0)) || [[ -z $status ]]; then
        tail -n 30 "$work/console" >&2
        ((ended != 124)) || fail_guest "$1" "ran for over $timeout s (see ROOTWARD_GUEST_TIMEOUT)"
        fail_guest "$1" "stopped before the command ended"
    fi
    return "$status"
}
