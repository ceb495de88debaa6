# shellcheck shell=bash disable=SC2154
# Slurm's part of `boot`. The controller and its database run outside every machine, so users do not see them.

add_user() {
    useradd --no-log-init --uid "$2" --user-group --shell /bin/bash --password '*' "$1"
    install -d -m 700 -o "$1" -g "$1" "/home/$1" "/home/$1/.ssh"
    install -m 600 -o "$1" -g "$1" id_ed25519.pub "/home/$1/.ssh/authorized_keys"
}

all_idle() { [ "$(sinfo --noheader --partition gpu --states idle --format %D)" = "$(wc -w <<<"$NODES")" ]; }

control() {
    local number node database=(--no-defaults --user=root --datadir=/run/mysqld/data --innodb-log-file-size=8M)
    mkdir -p home /etc/slurm /run/{gpu,munge,mysqld,slurm,sshd}
    mount --bind home /home
    # This machine may have accounts of the same names.
    sed -i -E '/^(alice|bob):/d' /etc/{passwd,shadow,group,gshadow}
    add_user alice 4242
    add_user bob 4243
    ln -s "$RAY_ENVIRONMENT" /opt/ray
    # Apptainer looks for its helpers on PATH, and they do not work through links.
    printf '#!/bin/sh\nPATH=$PATH:%s exec %s/apptainer "$@"\n' "$APPTAINER" "$APPTAINER" >/usr/local/bin/apptainer
    chmod 755 /usr/local/bin/apptainer

    # No driver is behind these devices, but Slurm hands them out and guards them as it does GPUs.
    for number in {0..7}; do mknod -m 666 "/run/gpu/nvidia$number" c 195 "$number"; done
    install -m 644 boot/slurm.conf /etc/slurm
    echo 'Name=gpu Type=b200 File=/run/gpu/nvidia[0-7]' >/etc/slurm/gres.conf
    printf '%s\n' CgroupPlugin=cgroup/v1 Constrain{Devices,RAMSpace,SwapSpace}=yes >/etc/slurm/cgroup.conf
    printf '%s\n' DbdHost=login {Slurm,Storage}User=root StorageType=accounting_storage/mysql >/etc/slurm/slurmdbd.conf
    head -c 128 /dev/urandom >/run/munge/key
    chmod 600 /run/munge/key /etc/slurm/slurmdbd.conf

    start_machine login
    serve munge munged --foreground --key-file=/run/munge/key --seed-file=/run/munge/seed
    # Only slurmdbd can reach the database, which therefore needs no accounts.
    install -d -m 700 /run/mysqld /run/mysqld/data
    serve mariadb mariadbd "${database[@]}" --socket=/run/mysqld/mysqld.sock --skip-networking --skip-grant-tables
    await test -S /run/mysqld/mysqld.sock
    serve slurmdbd slurmdbd -D
    await listening 6819
    serve slurmctld slurmctld -D
    await listening 6817
    for node in $NODES; do start_machine "$node"; done
    await all_idle
    await listening 22
}

machine() {
    if [ "$1" = login ]; then
        /usr/sbin/sshd -D -e -f /dev/null -h "$lab/host_key" -o PasswordAuthentication=no \
            -o 'Subsystem=sftp internal-sftp' &
    else
        slurmd -D &
    fi
}
