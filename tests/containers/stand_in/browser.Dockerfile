# Debian's Chromium, to open reports in.
FROM ${BASE}
RUN $ONLINE /installers/online apt-install chromium
