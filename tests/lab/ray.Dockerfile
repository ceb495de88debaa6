ARG BASE
FROM $BASE AS staging
# site/ holds wheels unpacked outside the build, whose scripts still name the Python that unpacked them.
COPY site /site
RUN python3 -m venv /opt/ray && cd /opt/ray \
 && for script in $(grep -lI '^#!' /site/bin/*); do sed -i '1c #!/opt/ray/bin/python3' "$script"; done \
 && mv /site/bin/* bin/ && rmdir /site/bin && cp -a /site/* lib/python3*/site-packages/ \
 && bin/python3 -m compileall -q -j0 lib

FROM $BASE
COPY --from=staging /opt/ray /opt/ray
ENV PATH=/opt/ray/bin:$PATH
