<?xml version="1.0" encoding="UTF-8"?>
<!-- Seata's side of the benchmark. Each module's class path ends up in ${output}/MODULE. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tutti.bench</groupId>
  <artifactId>seata</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <modules>
    <module>server</module>
    <module>driver</module>
  </modules>

  <properties>
    <output>${project.basedir}/../target</output>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <build>
    <directory>${output}/${project.artifactId}</directory>
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-resources-plugin</artifactId>
          <version>3.5.0</version>
        </plugin>
        <plugin>
          <artifactId>maven-compiler-plugin</artifactId>
          <version>3.16.0</version>
          <configuration>
            <release>25</release>
            <proc>none</proc>
            <compilerArgs>
              <!-- Some of Seata's dependencies name jars in their manifests that nobody ships. -->
              <arg>-Xlint:all,-path</arg>
              <arg>-Werror</arg>
            </compilerArgs>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-dependency-plugin</artifactId>
          <version>3.11.0</version>
          <configuration>
            <includeScope>runtime</includeScope>
            <outputFile>${project.build.directory}/classpath</outputFile>
          </configuration>
        </plugin>
      </plugins>
    </pluginManagement>
  </build>
</project>
