ARG BASE
ARG RAY

# The first process of each pod only holds the pod's namespaces and reaps orphans.
FROM $BASE AS pause
CMD ["perl", "-e", "$0 = 'pause'; $SIG{CHLD} = 'IGNORE'; $SIG{TERM} = sub { exit }; sleep while 1"]

FROM $RAY AS fake-engine
COPY . /opt/fake_engine
