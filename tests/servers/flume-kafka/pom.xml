<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache Flume's agent with its Kafka source and sink. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>flumen.tests</groupId>
  <artifactId>flume-kafka</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <parent>
    <groupId>flumen.tests</groupId>
    <artifactId>flume</artifactId>
    <version>0</version>
    <relativePath>../flume</relativePath>
  </parent>

  <dependencies>
    <dependency>
      <groupId>org.apache.flume.flume-ng-sources</groupId>
      <artifactId>flume-kafka-source</artifactId>
    </dependency>
    <dependency>
      <groupId>org.apache.flume.flume-ng-sinks</groupId>
      <artifactId>flume-ng-kafka-sink</artifactId>
    </dependency>
  </dependencies>
</project>
