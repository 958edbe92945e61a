# A node of Debian's Slurm, with conda-forge's Apptainer. Only Pyxis is a stand-in.
FROM installers AS conda
RUN $SECRETS --mount=source=conda.lock,target=/lock \
    /installers/online /usr/bin/python3 /installers/install_conda.py /lock /opt/apptainer

FROM ${BASE}
RUN $ONLINE /installers/online apt-install mariadb-server munge passwd slurm-client slurmctld slurmd slurmdbd tzdata
COPY --from=conda /opt/apptainer /opt/apptainer
COPY slurm/*.conf /etc/slurm/
COPY slurm/srun slurm/start-node /usr/local/bin/
RUN chmod 600 /etc/slurm/slurmdbd.conf
ENV PATH=$PATH:/opt/apptainer/bin
ENTRYPOINT ["start-node"]
