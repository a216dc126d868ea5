# shellcheck shell=bash
# What the scripts that make an environment share. They set `folder` and source this.

conda=$(command -v micromamba mamba conda | head -n 1 || true)

# Ends the script if the folder was made from the text on stdin. If not, the script touches `stamp`
# once it is done.
exit_if_current() {
  stamp="$folder/$1-$(cksum | cut -d' ' -f1)"
  [[ ! -e $stamp ]] || exit 0
}

# conda_forge create|install PACKAGE...
# conda-forge has small CPU builds of torch; PyPI's brings gigabytes of CUDA.
conda_forge() { "$conda" "$1" -y -q -p "$folder" -c conda-forge --override-channels "${@:2}"; }

pip_install() {
  PIP_ROOT_USER_ACTION=ignore "$folder/bin/pip" install -q --disable-pip-version-check "$@"
}

version_of() { "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])'; }
