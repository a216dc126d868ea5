#!/usr/bin/env bash
# Runs a test program on an emulated Skylake-X, for machines without AVX-512:
#   run-on-avx512.sh CACHE PROGRAM [ARGUMENTS]
# qemu and valgrind lack AVX-512. Bochs has it, but emulates a whole PC, so this boots Linux.
set -euo pipefail
cache=$1 program=$2
shift 2
"$(dirname "$0")/system-packages.sh" avx512
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Unpacked in the cache, so that the system's own kernel stays as it is.
kernel=$cache/vmlinuz
if [[ ! -e $kernel ]]; then
  package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ { print $2; exit }')
  (cd "$work" && apt-get -qq download "$package")
  dpkg-deb --fsys-tarfile "$work"/*.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$work/vmlinuz"
  install -D "$work/vmlinuz" "$kernel"
fi

mkdir -p "$work"/{root/proc,disc}
cp /bin/busybox "$work/root"
cp "$program" "$work/root/program"
ldd "$program" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$work/root"
cat >"$work/root/init" <<END
#!/busybox sh
/busybox mount -t proc proc /proc
/busybox grep -qw avx512vl /proc/cpuinfo && FOVEAL_TEST_EMULATED=bochs /program ${*@Q}
/busybox printf "\\nExit status: %d\\n" \$?
/busybox sleep 1
/busybox poweroff -f
END
chmod +x "$work/root/init"
(cd "$work/root" && find . | cpio --quiet -o -H newc) >"$work/disc/initrd"

cd "$work"
cp "$kernel" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
# Bochs misreports the size of compacted register state, and Linux would then turn AVX off.
echo "default /vmlinuz initrd=/initrd console=ttyS0,115200 loglevel=1 mitigations=off" \
  "clearcpuid=xsaves,xsavec cryptomgr.notests" >disc/isolinux.cfg
xorriso -report_about sorry -as mkisofs -o disc.iso -b isolinux.bin -no-emul-boot \
  -boot-load-size 4 -boot-info-table disc 2>/dev/null
cat >bochsrc <<END
cpu: model=corei7_skylake_x, ips=50000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
panic: action=fatal
log: /dev/null
END
touch console
echo continue >commands
TERM=dumb bochs -q -f bochsrc -rc commands </dev/null &>bochs.log &
tail -n +1 --follow --pid=$! console
grep -q '^Exit status: 0' console
