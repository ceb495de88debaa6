ARG SYSTEM
ARG RAY
FROM $RAY AS ray

FROM $SYSTEM
COPY --from=ray /opt/ray /opt/ray
RUN rm /etc/ssh/ssh_host_* \
 && useradd --create-home --uid 1500 --groups docker --shell /bin/bash --password '*' alice \
 && useradd --create-home --uid 1501 --groups docker --shell /bin/bash --password '*' bob \
 && sed -i '1i printf "Welcome, bob"; printf "quota: nearly full" >&2' /home/bob/.bashrc
COPY lab-boot lab-engine /usr/local/sbin/
ENTRYPOINT ["tini", "--", "lab-boot"]
